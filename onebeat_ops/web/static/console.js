// Every page works without this. It keeps a page current, tells the server the reader's zone,
// and counts the rows that are ticked.
const PERIOD = 5000;
const all = (selector) => [...document.querySelectorAll(selector)];
let leaving = false, timer;

// Changes only what differs, so that a selection, the focus, ticks and typed text survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // A button is known by what it does, so that the focus never passes to another action.
  const keyOf = (node) => `${node.nodeName} ${node.id || node.getAttribute?.("formaction") || ""}`;
  const spare = new Map();
  for (const node of old.childNodes) spare.set(keyOf(node), [...(spare.get(keyOf(node)) ?? []), node]);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  pairs.forEach(([kept, node], place) => {
    if (kept) morph(kept, node);
    if (old.childNodes[place] !== (kept ?? node)) old.insertBefore(kept ?? node, old.childNodes[place] ?? null);
  });
}

function show(fresh) {
  const focused = document.activeElement;
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  morph(document.getElementById("page"), fresh.getElementById("page"));
  document.title = fresh.title;
  countTicks();
  // A row that has moved has lost both.
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (!isCollapsed && getSelection().isCollapsed && anchorNode.isConnected && focusNode.isConnected) {
    const within = (node, offset) => Math.min(offset, node.length ?? node.childNodes.length);
    getSelection().setBaseAndExtent(anchorNode, within(anchorNode, anchorOffset), focusNode, within(focusNode, focusOffset));
  }
}

// A plain reload would strand a wall on the browser's error page when the server restarts.
async function refresh() {
  let fault = "The server does not answer.";
  try {
    const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(4 * PERIOD) };
    const reply = await fetch(location.pathname + location.search, options);
    if (reply.status === 401 && !leaving) return location.reload();
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    const outage = fresh.getElementById("page").dataset.fault;
    if (outage && !document.getElementById("page").dataset.fault) fault = `${outage.replace(/\.$/, "")}.`;
    else if (reply.status >= 500 && !outage) fault = `The server answers with the error ${reply.status}.`;
    else {
      fault = "";
      if (!leaving) show(fresh);
    }
  } catch {
    // The fault is the one that it began with.
  }
  const stale = document.getElementById("stale");
  const words = fault && `${fault} What you see is out of date.`;
  if (stale.textContent !== words) stale.textContent = words;
  stale.hidden = !fault;
  leaving = false;
  refreshIn(PERIOD);
}

function refreshIn(wait) {
  clearTimeout(timer);
  timer = setTimeout(refresh, wait);
}

function countTicks() {
  const ticks = all(".tick input");
  const count = ticks.filter((tick) => tick.checked).length;
  for (const button of all("[data-bulk]")) button.disabled = !count;
  for (const box of all("[data-all]")) {
    box.checked = count === ticks.length;
    box.indeterminate = count > 0 && count < ticks.length;
    document.getElementById("ticked").textContent = count ? `${count} selected` : "Select all";
  }
}

addEventListener("change", ({ target }) => {
  if (target.matches("[data-all]")) for (const tick of all(".tick input")) tick.checked = target.checked;
  if (target.matches(".search select")) target.form.requestSubmit();
  countTicks();
});
addEventListener("click", ({ target }) => target.closest("[data-dismiss]")?.parentNode.remove());
addEventListener("submit", ({ submitter }) => {
  leaving = true;
  sessionStorage.pressedIn = submitter?.closest("li[id]")?.id ?? "";
});
addEventListener("keydown", (event) => {
  // Enter in a tick box would press the form's first button, which logs out.
  if (event.key === "Enter" && event.target.matches(".tick input")) event.preventDefault();
  if (event.key === "/" && !event.target.matches("input:not([type=checkbox]), textarea, select")) {
    for (const box of all(".search [name=q]")) box.focus(), event.preventDefault();
  }
});

const { root, zone, live } = document.body.dataset;
const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `onebeat_zone=${encodeURIComponent(own)}; path=${root}; max-age=31536000; samesite=lax`;
const address = new URL(location);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done"); // So that the address can be shared.
  history.replaceState(null, "", address);
  // The keyboard goes on from the row whose button was pressed. On its link, Enter repeats nothing.
  document.getElementById(sessionStorage.pressedIn)?.querySelector("a")?.focus();
}
countTicks();
if (live !== undefined) {
  refreshIn(zone === own ? PERIOD : 0);
  // A browser slows the timers of a hidden tab, and stops those of a sleeping phone.
  document.addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
}
