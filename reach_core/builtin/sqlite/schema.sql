-- No NOT NULL here: a statement that could abort halfway would first copy every page it touches.
CREATE TABLE IF NOT EXISTS records (key TEXT, field TEXT, value BLOB, UNIQUE (key, field));

CREATE TABLE IF NOT EXISTS members (name TEXT, member TEXT, PRIMARY KEY (name, member)) WITHOUT ROWID;

-- `place` is the queue's name while the key is ready, '' while it is delayed, and ' ' + owner while it is held.
CREATE TABLE IF NOT EXISTS items (key TEXT UNIQUE, queue TEXT, place TEXT, at REAL, token BLOB);
CREATE INDEX IF NOT EXISTS items_in_order ON items (place, at);

CREATE TABLE IF NOT EXISTS owners (owner TEXT PRIMARY KEY, until REAL NOT NULL) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS hints (id INTEGER PRIMARY KEY, sender TEXT NOT NULL, at REAL NOT NULL, topics TEXT NOT NULL);
