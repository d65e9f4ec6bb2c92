// Every page works without this file. It adds live updates and text, opening a call in place, and local times.

const main = document.querySelector("main");
const live = document.getElementById("live");
const drafts = new Map(); // panels with unsent edits, by message id
const readers = new Map(); // the open streams, by the element that shows their text
let wanted = null; // the call that was last asked for, so that a slow answer never replaces a newer one
let paused = false;

async function load(url, headers) {
  const response = await fetch(url, { headers });
  if (!response.ok) throw new Error(response.status === 401 ? "Signed out" : "Offline");
  return prepare(new DOMParser().parseFromString(await response.text(), "text/html"));
}

function prepare(page) {
  for (const time of page.querySelectorAll("time")) {
    const local = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
    time[time.matches(".ago") ? "title" : "textContent"] = local;
  }
  for (const input of page.querySelectorAll("input[name=name]")) input.defaultValue = localStorage.operator ?? "";
  return page;
}

// Makes `old` like `fresh` by changing only what differs, so that focus, scrolling and open sections stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // An open dialog must go on meaning what it said when it was opened.
  if (old.matches(":popover-open") || fresh.matches("[data-unchanged]")) return;
  if (old.dataset.editor) {
    if (old.dataset.editor === fresh.dataset.editor) return;
    return old.matches("[data-dirty]") ? old.setAttribute("data-stale", "") : old.replaceWith(fresh);
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  if (!old.dataset.stream) morphChildren(old, fresh); // else its stream fills it
}

function morphChildren(old, fresh) {
  const keyOf = (node) => node.id || node.nodeName;
  const spare = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) hasDraft(node) ? node.setAttribute("data-stale", "") : node.remove();
  let previous = null;
  for (const [match, node] of pairs) {
    // Moving an element would cost it its focus, so only new ones are placed, and the text between them.
    if (!match || match.nodeType !== Node.ELEMENT_NODE) {
      const place = previous ? previous.nextSibling : old.firstChild;
      if (place !== match) old.insertBefore(match ?? node, place);
    } else if (previous?.compareDocumentPosition(match) & Node.DOCUMENT_POSITION_PRECEDING) previous.after(match);
    if (match) morph(match, node);
    previous = match?.parentNode ? match : node;
  }
}

function hasDraft(node) {
  return node.matches?.("[data-dirty], :has([data-dirty])");
}

async function refresh() {
  const began = performance.now();
  if (!paused && !document.hidden) {
    try {
      const url = main.dataset.live;
      const page = await load(url, { "Reach-Shown": document.getElementById("panel")?.dataset.stamp ?? "" });
      if (url === main.dataset.live && !paused) update(page);
      showStatus(paused ? "Paused" : "Live");
    } catch (error) {
      showStatus(error.message === "Signed out" ? error.message : "Offline");
    }
  }
  setTimeout(refresh, Math.max(1500, 8 * (performance.now() - began))); // a heavy page is asked for less often
}

function update(page) {
  main.dataset.live = page.querySelector("main").dataset.live;
  for (const region of document.querySelectorAll("[data-region]:not([data-region] *)")) {
    morph(region, page.getElementById(region.id));
  }
  followStreams();
}

// A browser allows only six connections to a site, so a tab that nobody watches holds none.
function followStreams() {
  const boxes = paused || document.hidden ? [] : [...document.querySelectorAll("[data-stream]")].slice(0, 2);
  for (const [box, reader] of readers) {
    if (boxes.includes(box) && reader.readyState !== EventSource.CLOSED) continue;
    reader.close();
    readers.delete(box);
  }
  for (const box of boxes) if (!readers.has(box)) readers.set(box, readText(box));
  for (const reply of document.querySelectorAll("[data-source]")) hideIfPast(reply);
}

function readText(box) {
  const reader = new EventSource(`${box.dataset.stream}?after=${box.lastEventId ?? ""}`);
  function receive({ data }) {
    const event = JSON.parse(data);
    box.lastEventId = event.id;
    if (box.dataset.onlyCall && box.dataset.onlyCall !== event.message_id) return;
    let reply = box.querySelector(`[data-source="${CSS.escape(event.source)}"]`);
    if (event.kind === "reset") return reply?.remove();
    if (!reply) {
      reply = box.appendChild(document.createElement("pre"));
      reply.className = "text";
      reply.dataset.source = event.source;
    }
    reply.append(event.data);
    reply.dataset.at = event.at;
    hideIfPast(reply);
  }
  reader.addEventListener("text", receive);
  reader.addEventListener("reset", receive);
  reader.addEventListener("end", () => reader.close());
  return reader;
}

function hideIfPast(reply) {
  const { stored, since } = reply.parentNode.dataset;
  reply.hidden = stored.includes(reply.dataset.source) || Number(reply.dataset.at) < Number(since);
}

function showStatus(status) {
  live.textContent = live.dataset.status = status;
}

function isBesideList(panel) {
  return getComputedStyle(panel).position === "sticky";
}

async function openCall(link, { focus }) {
  const id = link.dataset.call;
  const row = document.getElementById(`call-${id}`);
  if (!row) return location.assign(link.href);
  wanted = id;
  history.replaceState(null, "", row.href);
  const shown = new URL(main.dataset.live, location);
  shown.searchParams.set("call", id);
  for (const name of ["requests", "turns"]) shown.searchParams.delete(name);
  const page = await load(row.href, { "Reach-Part": "panel" }).catch(() => location.assign(link.href));
  if (!page || wanted !== id) return;
  main.dataset.live = shown;
  const panel = document.getElementById("panel");
  if (hasDraft(panel)) drafts.set(panel.dataset.stamp.split(".")[0], panel);
  const next = drafts.get(id) ?? page.getElementById("panel");
  if (next !== panel) panel.replaceWith(next);
  followStreams();
  document.querySelector("[data-list] [aria-current]")?.removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  row.scrollIntoView({ block: "nearest" });
  if (focus) next.focus({ preventScroll: isBesideList(next) });
}

// Brings into view the call that the address names, or the form that has come back unsent.
function revealCall() {
  const panel = document.getElementById("panel");
  if (!panel || !new URL(location).searchParams.has("call") || location.hash) return;
  if (isBesideList(panel)) document.querySelector("[data-list] [aria-current]")?.scrollIntoView({ block: "nearest" });
  else if (!panel.querySelector("[autofocus]")) panel.scrollIntoView();
}

function focusRow() {
  (document.querySelector("[data-list] [aria-current]") ?? document.querySelector("[data-list] > a"))?.focus();
}

document.addEventListener("click", (event) => {
  // The second half of a double click may land on the next page, where the same button is for another call.
  if (event.detail > 1 && event.target.closest("form button, [popovertarget]")) return event.preventDefault();
  if (event.target.closest(".to-row")) {
    event.preventDefault();
    return focusRow();
  }
  const link = event.target.closest("a[data-call]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const staysInList = event.detail && link.closest("[data-list]") && isBesideList(document.getElementById("panel"));
  openCall(link, { focus: !staysInList });
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const row = target.closest("[data-list] > a");
  if (row && (key === "ArrowDown" || key === "ArrowUp")) {
    event.preventDefault();
    const next = key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling;
    next?.focus();
    if (next) openCall(next, { focus: false });
  } else if (key === "Escape" && target.closest("#panel") && !event.isComposing) {
    focusRow();
  } else if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    target.form?.requestSubmit();
  } else if (key === "/" && !target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("input[type=search]")?.focus();
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.name === "name") localStorage.operator = target.value;
  if (target.form) target.closest("[data-editor]")?.setAttribute("data-dirty", "");
});

document.addEventListener("change", ({ target }) => target.matches(".filters select") && target.form.requestSubmit());

prepare(document);
revealCall();
if (main.dataset.live) {
  const url = new URL(location);
  for (const name of ["done", "count", "of"]) url.searchParams.delete(name);
  history.replaceState(null, "", url);
  live.hidden = false;
  live.addEventListener("click", () => {
    paused = !paused;
    showStatus(paused ? "Paused" : "Live");
    followStreams();
  });
  document.addEventListener("visibilitychange", followStreams);
  followStreams();
  showStatus("Live");
  setTimeout(refresh, 1000);
}
