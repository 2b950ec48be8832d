// The server makes every view from its address. This fetches the next view and swaps in the parts
// marked `data-swap`, so that the search keeps its focus. It runs after transcript.js.

const SECONDS_BETWEEN_POLLS = 3;
const find = (selector) => document.querySelector(selector);
const filters = find("#filters");
let latestRequest = 0;
let typed = "";

function drawData() {
  const data = JSON.parse(find("#data")?.textContent ?? "{}");
  words = data.words ?? [];
  typed = "";
  if (data.case) drawCase(find(".case"), data.case);
  const [shown, firstHit] = [find("#shown"), find(".case mark")];
  if (firstHit) shown.scrollTop = firstHit.offsetTop - shown.offsetTop - shown.clientHeight / 2;
  if (data.toRate) {
    const [before, reply] = data.toRate.map(transcript);
    find(".case").append(...before, element("div", "to-rate", element("h4", "", "The turn to rate"), reply));
    find(".to-rate").scrollIntoView({ block: "nearest" });
  }
}

async function fetchPage(address, method) {
  const response = await fetch(address, { method });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function go(address, { method = "GET", remember = "pushState" } = {}) {
  const request = ++latestRequest;
  document.body.ariaBusy = true;
  const page = await fetchPage(`${address}&same_sessions`, method).catch(() => null);
  if (request !== latestRequest) return;
  find("main > .headline")?.remove();
  if (page?.querySelector("[data-swap]")) {
    const url = new URL(address, location);
    if (method === "POST") for (const name of ["turn", "metric", "label"]) url.searchParams.delete(name);
    history[remember](null, "", method === "POST" ? `label${url.search}` : url);
    swapIn(page);
  } else {
    const gone = element("div", "headline bad", "The viewer did not answer, so this was not done.");
    find("main").prepend(page?.querySelector(".headline") ?? gone);
    scrollTo(0, 0);
  }
  document.body.ariaBusy = false;
}

function swapIn(page) {
  const [listTop, { name, value, type }] = [find(".case-list")?.scrollTop, document.activeElement];
  for (const part of page.querySelectorAll("[data-swap]")) {
    // A field that is being typed in or stepped through stays as it is.
    const old = document.getElementById(part.id);
    if (part.id !== "choices" || !old.contains(document.activeElement)) old.replaceWith(part);
  }
  if (type === "checkbox") [...filters.elements].find((each) => each.name === name && each.value === value)?.focus();
  drawData();
  if (!filters) return;
  find(".case-list").scrollTop = listTop;
  showCurrentInList();
  if (!filters.contains(document.activeElement)) find("#shown").focus({ preventScroll: true }); // so that keys scroll it
  if (find("#shown").getBoundingClientRect().top < 0) find("#shown").scrollIntoView();
}

function showCurrentInList() {
  const [list, current] = [find(".case-list"), find(".case-list [aria-current=true]")];
  if (!current) return;
  const top = current.offsetTop - list.offsetTop;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + current.offsetHeight - list.clientHeight));
}

function applyFilters({ target }) {
  const given = [...new FormData(filters)].filter(([name, value]) => value || name === "other");
  const query = new URLSearchParams(given);
  const open = new URLSearchParams(location.search).get("case");
  if (open && (target.type === "checkbox" || target.name === "other")) query.set("case", open);
  go(`cases?${query}`, { remember: target.type === "search" ? "replaceState" : "pushState" });
}

async function step(direction) {
  const beside = direction === "next" ? "nextElementSibling" : "previousElementSibling";
  const neighbour = find(".case-list [aria-current=true]")?.[beside];
  const link = neighbour ?? find(`a[rel=${direction}]`);
  if (!link) return;
  await go(link.href);
  const entry = !neighbour && find(".case-list")?.[direction === "next" ? "firstElementChild" : "lastElementChild"];
  if (entry) await go(entry.href, { remember: "replaceState" });
}

// A score is saved as soon as no other starts with what was typed, and else on Enter.
function typeScore(key) {
  const points = [...document.querySelectorAll(".points button")];
  if (key !== "Enter") typed += key;
  const possible = points.filter((each) => each.value.startsWith(typed));
  if (!possible.length) typed = "";
  if (key === "Enter" || possible.length === 1) possible.find((each) => each.value === typed)?.click();
  find("output").value = typed && `${typed}, and then Enter`;
}

document.onkeydown = (event) => {
  const { key, target } = event;
  if (key === "Escape") target.blur();
  const isTyping = target.matches("input:not([type=checkbox]), select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.body.ariaBusy === "true") return;
  if (key === "j" || key === "k") step(key === "j" ? "next" : "prev");
  else if (key === "/" && filters) filters.q.focus();
  else if (find(".points") && !event.repeat && (/^[\d-]$/.test(key) || (key === "Enter" && typed))) typeScore(key);
  else return;
  event.preventDefault();
};

document.onclick = (event) => {
  const [link, button] = [event.target.closest("[data-swap] a"), event.target.closest("[data-post]")];
  if (button && document.body.ariaBusy !== "true") go(button.dataset.post, { method: "POST", remember: "replaceState" });
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.href);
};

document.onchange = ({ target }) => {
  if (target.id === "rater") go(`${target.dataset.address}&${new URLSearchParams({ rater: target.value })}`);
};

if (filters) {
  let timer;
  filters.oninput = (event) => {
    clearTimeout(timer);
    latestRequest++; // an answer that is still on its way is out of date
    document.body.ariaBusy = true;
    timer = setTimeout(applyFilters, ["search", "number"].includes(event.target.type) ? 300 : 0, event);
  };
  filters.onsubmit = (event) => event.preventDefault();
  showCurrentInList();
}

async function poll() {
  const page = await fetchPage(find("#progress").dataset.address).catch(() => null);
  const now = page?.querySelector("#progress");
  if (!now) return;
  if (now.hidden) now.append(element("div", "card", "No run here is unfinished now. Reload to see the result."));
  else setTimeout(poll, 1000 * SECONDS_BETWEEN_POLLS);
  find("#progress").replaceChildren(...now.children);
}

if (find("#progress:not([hidden])")) setTimeout(poll, 1000 * SECONDS_BETWEEN_POLLS);
if (find("[data-swap]")) onpopstate = () => location.reload();
for (const tab of document.querySelectorAll(".tabs a")) tab.ariaCurrent = tab.pathname === location.pathname;
drawData();
