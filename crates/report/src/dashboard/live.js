// Keeps a page current, and says so when it cannot.
// It changes only what differs, so focus, scrolling, selections and open forms stay as they are.
"use strict";
const EVERY_MS = 5000;
const stale = document.getElementById("stale");

// What the user has typed into these is theirs.
const isInUse = (node) => node.matches("details[open] > form, #filter");

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// A child with an id is matched by that, and any other by its tag and its place among those.
function keyed(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const kind = node.getAttribute?.("id") || `${node.nodeName}.${node.classList?.[0]}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${kind} ${seen.get(kind)}`, node];
  }));
}

// What has gone from the page stays, greyed, for as long as a form in it is open.
function retire(node) {
  const hasOpenForm = node.matches?.("[data-order][open], :has([data-order][open])");
  if (hasOpenForm) node.classList.add("retired");
  else node.remove();
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (isInUse(old)) return;
  copyAttributes(old, fresh);
  const had = keyed(old);
  const wanted = keyed(fresh);
  for (const [key, node] of had) if (!wanted.has(key)) retire(node);
  let place = old.firstChild;
  for (const [key, node] of wanted) {
    const kept = had.get(key);
    while (place !== kept && place?.classList?.contains("retired")) place = place.nextSibling;
    if (kept) update(kept, node);
    if (kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? node, place);
  }
}

function showStale(why) {
  const asOf = document.querySelector("footer time").textContent;
  stale.textContent = `${why}, so this page is out of date. It shows the state as of ${asOf}.`;
  stale.hidden = false;
  document.body.classList.add("stale");
}

async function refresh() {
  let reply, fresh;
  try {
    const address = location.origin + location.pathname + location.search;
    reply = await fetch(address, { headers: { "x-refresh": "1" }, signal: AbortSignal.timeout(2 * EVERY_MS) });
    fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    return showStale("The service does not answer");
  }
  if (reply.status === 401) return showStale("You are signed out");
  if (!reply.ok || !fresh.getElementById("stale")) return showStale(`The service answers with an error (${reply.status})`);
  const focused = document.activeElement;
  for (const part of ["main", "footer"]) update(document.querySelector(part), fresh.querySelector(part));
  // A row that has moved loses its focus.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = fresh.title;
  stale.hidden = true;
  document.body.classList.remove("stale");
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, EVERY_MS);
}

if (stale) {
  setTimeout(keepRefreshing, EVERY_MS);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}

document.addEventListener("submit", (event) => {
  if (event.target.closest(".retired")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const open = event.key === "Escape" && event.target.closest("details[open]");
  if (open) {
    open.open = false;
    open.querySelector("summary").focus();
  }
});
