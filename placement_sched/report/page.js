// The page reads without this. It adds search, sorting, and a switch between light and dark.
"use strict";
const root = document.documentElement;
const list = document.getElementById("host-list");
const search = document.getElementById("search");
const hosts = [...list.children];
const texts = new Map();
// With at most this many hosts left, a search opens those whose resources match.
const OPEN_AT_MOST = 5;

function textOf(element) {
  if (!texts.has(element)) {
    // textContent would run neighbouring cells together.
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const parts = [];
    while (walker.nextNode()) parts.push(walker.currentNode.data);
    texts.set(element, parts.join("\n").toLowerCase());
  }
  return texts.get(element);
}

function filter() {
  const wanted = search.value.trim().toLowerCase();
  for (const row of list.querySelectorAll(".hit")) row.classList.remove("hit");
  for (const host of hosts) host.hidden = wanted !== "" && !textOf(host).includes(wanted);
  const left = hosts.filter((host) => !host.hidden);
  document.getElementById("found").textContent = wanted && `${left.length} of ${hosts.length}`;
  if (!wanted || left.length > OPEN_AT_MOST) return;
  for (const host of left) {
    for (const row of host.querySelectorAll("tbody tr")) {
      if (!textOf(row).includes(wanted)) continue;
      row.classList.add("hit");
      host.open = true;
    }
  }
}

function sort(event) {
  const key = event.target.value;
  list.append(...(key ? [...hosts].sort((a, b) => b.dataset[key] - a.dataset[key]) : hosts));
}

function reveal(id) {
  const host = document.getElementById(id);
  if (!hosts.includes(host)) return;
  if (host.hidden) {
    search.value = "";
    filter();
  }
  host.open = true;
}

function switchTheme() {
  const dark = getComputedStyle(root).colorScheme === "dark";
  root.dataset.theme = dark ? "light" : "dark";
}

search.addEventListener("input", filter);
document.getElementById("order").addEventListener("change", sort);
document.getElementById("theme").addEventListener("click", switchTheme);
document.addEventListener("click", (event) => reveal(event.target.closest("a")?.hash.slice(1)));
reveal(location.hash.slice(1));
root.classList.add("scripted");
