// Keeps a page up to date. It fetches the same URL again and changes only what differs, so that focus,
// scrolling and selection stay. Without it, every page still works.
"use strict";

const PERIOD = 2000;
const PATIENCE = 15000;
const [main, live, lost, search] = ["main", "live", "lost", "search"].map((id) => document.getElementById(id));
const hasPointer = matchMedia("(hover: hover)");
let isStopped = false;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Rows must not move under a reader who is about to click, so such a list only has its cells updated.
function isInUse(node) {
  const isPointedAt = hasPointer.matches && node.matches(":hover");
  return node.matches("tbody, .causes") && (isPointedAt || node.contains(document.activeElement) || isSelected(node));
}

// A button that would now do something else is another button.
function isSame(old, fresh) {
  const target = (node) => node.matches?.(".actions > *") && (node.getAttribute("action") ?? node.getAttribute("href"));
  return old.nodeName === fresh.nodeName && old.id === fresh.id && target(old) === target(fresh);
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(old)) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (isInUse(old) && old.firstElementChild?.id) updateInPlace(old, fresh);
  else updateChildren(old, fresh);
}

function byId(parent) {
  return new Map([...parent.children].filter((child) => child.id).map((child) => [child.id, child]));
}

function updateInPlace(old, fresh) {
  const rows = byId(fresh);
  for (const [id, row] of byId(old)) {
    if (rows.has(id)) update(row, rows.get(id));
    else row.classList.add("gone");
  }
}

function updateChildren(old, fresh) {
  const unused = new Set(old.childNodes);
  const named = byId(old);
  const children = [...fresh.childNodes].map((child) => {
    const match = (child.id ? [named.get(child.id)] : [...unused]).find((it) => it && isSame(it, child));
    if (!match) return child;
    unused.delete(match);
    update(match, child);
    return match;
  });
  unused.forEach((child) => child.remove());
  children.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}

async function refresh() {
  const url = location.href;
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("main");
  if (!fresh) throw new Error("not a page of the dashboard");
  if (isStopped || url !== location.href) return;
  document.title = page.title;
  update(main, fresh);
}

async function keepRefreshing() {
  live.hidden = !main.hasAttribute("data-live");
  await new Promise((resume) => setTimeout(resume, PERIOD));
  if (!live.hidden && !isStopped && !document.hidden) {
    lost.hidden = await refresh().then(() => true, () => false);
  }
  keepRefreshing();
}

live.addEventListener("click", () => {
  isStopped = !isStopped;
  live.textContent = isStopped ? "Stopped" : "Live";
  live.classList.toggle("stopped", isStopped);
});

document.addEventListener("click", (event) => {
  if (event.target.id !== "dismiss") return;
  event.preventDefault();
  history.replaceState(null, "", event.target.href + location.hash);
  document.getElementById("notice").remove();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  search.focus();
  search.select();
});

keepRefreshing();
