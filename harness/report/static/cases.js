// The list of cases in report.html. It runs after transcript.js, and the address names the open case.

const cases = JSON.parse(document.getElementById("case-data").textContent);
const [search, direction, count, list, view] = ["input", "select", "[role=status]", ".case-list", ".case"].map(
  (selector) => document.querySelector(`.viewer ${selector}`),
);
const buttons = new Map();
let current = cases[0];

function show() {
  for (const [each, button] of buttons) button.ariaCurrent = each === current;
  if (current) drawCase(view, current);
  else view.replaceChildren(element("small", "", "No case on this page matches."));
}

function filter() {
  words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = cases.filter((each) => {
    const text = words.length ? textIn(each).toLowerCase() : "";
    return words.every((word) => text.includes(word)) && (!direction.value || each.moves.some(([, tone]) => tone === direction.value));
  });
  list.replaceChildren(...matches.map((each) => buttons.get(each)));
  count.textContent = `${matches.length} of ${cases.length} shown`;
  if (!matches.includes(current)) current = matches[0];
  show();
}

function followAddress() {
  const { case: id, repeat } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (id === undefined) return;
  current = cases.find((each) => each.id === id && (repeat === undefined || (each.repeat ?? 0) === Number(repeat)));
  show();
  if (!current) view.replaceChildren(element("small", "", `The case ${id} is not on this page. harness view opens it.`));
  document.getElementById("cases").scrollIntoView();
}

for (const each of cases) {
  const opening = each.history.findLast(({ kind }) => kind === "user")?.text.slice(0, 120);
  const moves = element("span", "moves", each.moves.slice(0, 3).map(toned));
  const button = element("button", "", element("b", "", title(each)), element("small", "", opening), moves);
  button.onclick = () => {
    current = each;
    history.replaceState(null, "", `#${new URLSearchParams({ case: each.id, repeat: each.repeat ?? 0 })}`);
    show();
    if (view.getBoundingClientRect().top < 0) view.scrollIntoView();
  };
  buttons.set(each, button);
}
search.oninput = direction.onchange = filter;
addEventListener("hashchange", followAddress);
filter();
followAddress();
