// Keeps the page current, unless someone is filling in a form or has selected text. It says when it cannot.
"use strict";
const stale = document.getElementById("stale");
const isInUse = () => document.hidden || document.querySelector("main details[open]") || String(getSelection());

async function refresh() {
  try {
    const reply = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(15000) });
    if (!reply.ok) throw new Error(reply.status);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!isInUse()) for (const part of ["main", "footer"]) document.querySelector(part).replaceWith(fresh.querySelector(part));
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}

if (stale) setInterval(() => isInUse() || refresh(), 5000);
