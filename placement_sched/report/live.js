// Only on the served page, after page.js: the buttons, and keeping the page fresh.
const REFRESH_MS = 10000, SOON_MS = 500, PATIENCE_MS = 120000, SETTLE_MS = 700;
// Without a user and password that the address may have, which fetch refuses.
const here = location.origin + location.pathname;
let loadedAt = Date.now(), adviceChangedAt = 0, hurryUntil = 0, lastAsked = 0, timer, saidTimer;

// Make `old` like `fresh` in place, so that focus, scrolling and all that is open stay as they are.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = fresh.data);
  if ("own" in old.dataset) return;
  const wasHit = old.classList.contains("hit") && old.textContent === fresh.textContent;
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (wasHit) old.classList.add("hit");

  const wanted = new Set([...fresh.children].map((child) => child.id));
  const known = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) known.set(child.id, child);
    else child.remove();
  }
  let next = old.firstChild;
  const dropNext = () => {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  };
  for (const child of [...fresh.childNodes]) {
    const isAlike = !child.id && !next?.id && next?.nodeName === child.nodeName;
    const twin = isAlike ? next : known.get(child.id);
    while (twin && next !== twin && !next.id) dropNext();
    if (twin && twin === next) next = next.nextSibling;
    else old.insertBefore(twin ?? child, next);
    if (twin) patch(twin, child);
  }
  while (next) dropNext();
}

function show(page) {
  const buttons = (of) => [...of.querySelectorAll("#advice button")].map((each) => each.id).join();
  if (buttons(page) !== buttons(document)) adviceChangedAt = Date.now();
  sortHosts(page);
  patch(document.querySelector("main"), page.querySelector("main"));
  document.title = page.title;
  loadedAt = Date.now();
  entries = null;
  if (!byId("results").contains(document.activeElement)) showResults();
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const asked = ++lastAsked, began = Date.now();
  let page, trouble;
  try {
    const answer = await fetch(here + location.search, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.ok) page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!page?.getElementById("age")) trouble = `The service answers with status ${answer.status}, and no page`;
  } catch {
    trouble = "The service does not answer";
  }
  if (asked !== lastAsked) return;
  if (!trouble) show(page);
  root.classList.toggle("cut-off", Boolean(trouble));
  Object.assign(byId("silence"), { hidden: !trouble, textContent: `${trouble}. This page may be out of date.` });
  // A page that is slow to make is asked for less often.
  timer = setTimeout(refresh, Date.now() < hurryUntil ? SOON_MS : Math.max(REFRESH_MS, 4 * (Date.now() - began)));
}

function showAge() {
  const age = byId("age");
  const seconds = Math.max(0, Number(age.dataset.seconds) + Math.floor((Date.now() - loadedAt) / 1000));
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, n]) => seconds >= 2 * n) ?? ["second", 1];
  const count = Math.floor(seconds / length);
  age.textContent = `${count} ${unit}${count === 1 ? "" : "s"}`;
}

function say(text) {
  byId("said").textContent = text;
  clearTimeout(saidTimer);
  saidTimer = setTimeout(() => byId("said").replaceChildren(), 15000);
}

async function act(event) {
  const button = event.target.closest("button[data-put]");
  if (!button || event.detail > 1) return;
  const row = button.closest("li");
  // The click may have been meant for a button that stood here a moment ago.
  if (row && event.detail && Date.now() - adviceChangedAt < SETTLE_MS) return say("The advice has just changed. Please look again.");
  const { put, body, done } = button.dataset;
  row?.focus({ preventScroll: true });
  try {
    const answer = await fetch(new URL(put, here), { method: "PUT", body, headers: { "Content-Type": "application/json" } });
    say(answer.ok ? done : `Not done: ${(await answer.json()).error}.`);
  } catch {
    say("The service gave no answer, so this may not have been done.");
  }
  hurryUntil = Date.now() + 2 * REFRESH_MS;
  refresh();
}

document.addEventListener("click", act);
document.addEventListener("visibilitychange", refresh);
setInterval(showAge, 1000);
timer = setTimeout(refresh, byId("status").textContent.includes("starting") ? SOON_MS : REFRESH_MS);
