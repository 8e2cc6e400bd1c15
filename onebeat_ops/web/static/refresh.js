// Keeps the page current. A plain reload would strand a wall on the browser's error page at the
// first restart of the server; this says that the page is stale, and goes on trying.
const PERIOD = 5000;

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const reply = await fetch(location.pathname + location.search, {
      headers: { Accept: "text/html" },
      signal: AbortSignal.timeout(3 * PERIOD),
    });
    if (reply.status === 401) return location.reload();
    if (reply.status >= 500) throw new Error(reply.statusText);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (getSelection().isCollapsed) {
      document.getElementById("page").replaceChildren(...fresh.getElementById("page").childNodes);
      document.title = fresh.title;
    }
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, PERIOD);
}

setTimeout(refresh, PERIOD);
