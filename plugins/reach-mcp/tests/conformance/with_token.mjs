// The suite has no option for a header, so this gives its requests the server's token.
const send = globalThis.fetch;
globalThis.fetch = (url, options = {}) => {
  const headers = new Headers(options.headers);
  headers.set("Authorization", `Bearer ${process.env.REACH_MCP_TOKEN}`);
  return send(url, { ...options, headers });
};
