// The page reads without this. It adds search, sorting, and a switch between light and dark.
"use strict";
const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const search = byId("search");
const RESULTS_AT_ONCE = 20;
let resultsShown = RESULTS_AT_ONCE;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

// Return every host and resource, with the names that it goes by and all else that is said of it.
function searchable() {
  const texts = (elements) => [...elements].map((each) => each.textContent.trim().toLowerCase());
  const entries = [];
  for (const host of byId("hosts").querySelectorAll("details.host")) {
    const names = texts([host.querySelector("b")]);
    entries.push({ host, names, rest: texts(host.querySelectorAll(".tags span, .who .badge, .providers b")) });
    for (const row of host.querySelectorAll("tbody tr")) {
      const cells = texts(row.cells);
      const named = row.closest("table").classList.contains("named") ? 2 : 1;
      entries.push({ host, row, names: cells.slice(0, named), rest: cells.slice(-3) });
    }
  }
  return entries;
}
let entries = null;

// Lower is better, and -1 is no match.
function rank({ names, rest }, wanted) {
  if (![...names, ...rest].some((text) => text.includes(wanted))) return -1;
  const terms = rest.flatMap((text) => text.split(", ")).flatMap((term) => [term, term.split("=")[1]]);
  return [
    names.includes(wanted),
    terms.includes(wanted),
    names.some((name) => name.startsWith(wanted)),
    true,
  ].indexOf(true);
}

function describe({ host, row }) {
  const link = make("a", "link", host.querySelector("b").textContent);
  link.href = `#${host.id}`;
  link.addEventListener("click", () => setTimeout(point, 0, row ?? host));
  if (!row) return make("li", "", make("em", "", "host"), make("div", "", link, host.querySelector(".who small").cloneNode(true)));
  const table = row.closest("table");
  const cells = [...row.cells].map((cell) => cell.textContent.trim());
  const [id, name] = cells.splice(0, table.classList.contains("named") ? 2 : 1);
  const [ha, , notes] = cells.splice(-3);
  const headings = [...table.rows[0].cells].slice(-3 - cells.length);
  const sizes = cells.map((size, n) => size && `${size} ${headings[n].textContent}`);
  const rules = [...row.querySelectorAll("a")].map((rule) => {
    const [state, , wish] = byId(rule.hash.slice(1)).cells;
    return make("small", "", rule.cloneNode(true), `: ${wish.firstChild.data.trim()} `, state.firstChild.cloneNode(true));
  });
  const facts = make("small", "", [name && id, ...sizes, ha, notes].filter(Boolean).join(" · "));
  const where = host.id === "unplaced" ? " · " : " on ";
  return make("li", "", make("em", "", "resource"), make("div", "", make("b", "", name || id), where, link, facts, ...rules));
}

function showResults() {
  const wanted = search.value.trim().toLowerCase();
  root.classList.toggle("searching", wanted !== "");
  const found = (wanted ? (entries ??= searchable()) : [])
    .map((entry) => [rank(entry, wanted), entry])
    .filter(([place]) => place >= 0)
    .sort(([a, x], [b, y]) => a - b || x.names.at(-1).length - y.names.at(-1).length);
  byId("found").textContent = wanted && `${found.length.toLocaleString("en")} found`;
  const list = make("ul", "lines", ...found.slice(0, resultsShown).map(([, entry]) => describe(entry)));
  if (!found.length) list.append(make("li", "note", "Nothing matches."));
  if (found.length > resultsShown) {
    const more = make("button", "", `Show more of the ${(found.length - resultsShown).toLocaleString("en")} others`);
    more.addEventListener("click", () => {
      const next = resultsShown;
      resultsShown *= 5;
      showResults();
      byId("results").querySelectorAll("li")[next].querySelector("a").focus();
    });
    list.append(make("li", "", make("span", ""), more));
  }
  byId("results").replaceChildren(list);
}

// Bring a host, a resource or a rule into sight, wherever it is folded away.
function point(element) {
  if (!element?.closest("details.host, #rule-list")) return;
  if (element.closest("details.host")) {
    search.value = "";
    showResults();
  }
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  document.querySelector(".hit")?.classList.remove("hit");
  element.classList.toggle("hit", element.matches("tr"));
  element.scrollIntoView({ block: element.matches("tr") ? "center" : "start" });
}

function sortHosts(page) {
  const key = byId("order").value;
  const list = page.getElementById("host-list");
  const hosts = [...list.children].sort((a, b) => (key ? b.dataset[key] - a.dataset[key] : 0) || a.dataset.place - b.dataset.place);
  list.replaceChildren(...hosts);
}

// A browser may refuse storage, and the switch then lasts until the page is closed.
function keepTheme(theme) {
  try {
    if (theme) localStorage.setItem("placement-sched-theme", theme);
    theme = localStorage.getItem("placement-sched-theme");
  } catch {}
  if (theme) root.dataset.theme = theme;
}

search.addEventListener("input", () => {
  resultsShown = RESULTS_AT_ONCE;
  showResults();
  if (search.value) byId("hosts").scrollIntoView();
});
byId("order").addEventListener("change", () => sortHosts(document));
byId("theme").addEventListener("click", () => keepTheme(getComputedStyle(root).colorScheme === "dark" ? "light" : "dark"));
document.addEventListener("click", (event) => point(byId(event.target.closest("a")?.hash.slice(1))));
keepTheme();
root.classList.add("scripted");
point(byId(location.hash.slice(1)));
