// Draws the JSON of transcripts.py, in report.html and in the viewer. All text goes in as text nodes.

const SPEAKERS = { user: "User", assistant: "Assistant" };
const ASIDES = { system: "System", call: "Call", tool: "Result" };
const LONGEST_OPEN_HISTORY = 3;
const LONG_TEXT = { characters: 1800, lines: 30 };
// A fenced block, which a reply that was cut off leaves open, or the rows of a table.
const CODE_OR_TABLE = /(^ *```[^]*?(?:\n *``` *$\n?|$(?![^]))|(?:^ *\|.*\| *$\n?){2,})/m;
let words = []; // what is searched for, in lower case

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.flat().filter(Boolean));
  return node;
}

// All the text in a part of the JSON, without the fields that only say how to draw it.
function textIn(value) {
  if (Array.isArray(value)) return value.map(textIn).join("\n");
  if (typeof value !== "object" || !value) return typeof value === "string" ? value : "";
  const { kind, name, color, moves, metric, value: score, ...rest } = value;
  return textIn(Object.values(rest));
}

const mentions = (text) => words.some((word) => text.toLowerCase().includes(word));

function highlighted(text) {
  if (!words.length) return text;
  const pattern = words.map((word) => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("|");
  const parts = text.split(new RegExp(`(${pattern})`, "i"));
  return parts.map((part, index) => (index % 2 ? element("mark", "", part) : part));
}

const toned = ([text, tone]) => element("span", `tone ${tone}`, highlighted(text));

function folded(summary, content, text) {
  const node = element("details", "", element("summary", "", summary), content);
  node.open = mentions(text);
  return node;
}

// The characters stay as the model wrote them. Only the typeface changes.
function body(text) {
  const inline = (part) =>
    part.split(/(`[^`\n]+`)/).flatMap((each, index) => (index % 2 ? element("code", "", highlighted(each)) : highlighted(each)));
  const parts = text.split(CODE_OR_TABLE).flatMap((part, index) => (index % 2 ? element("pre", "", highlighted(part)) : inline(part)));
  const node = element("div", "text", text ? parts : element("i", "", "empty"));
  const isLong = text.length > LONG_TEXT.characters || text.split("\n").length > LONG_TEXT.lines;
  if (!isLong || mentions(text)) return node;
  node.classList.add("clamped");
  const button = element("button", "more", `Show all ${text.length.toLocaleString("en")} characters`);
  button.onclick = () => {
    node.classList.remove("clamped");
    button.remove();
  };
  return element("div", "", node, button);
}

const message = (kind, text) => element("div", `message ${kind}`, element("small", "", SPEAKERS[kind] ?? ASIDES[kind]), body(text));

// What the user never saw takes one line until it is opened.
function transcript(messages) {
  return messages.map(({ kind, text, result }) => {
    if (kind in SPEAKERS) return message(kind, text);
    const summary = (kind === "call" ? text : `${ASIDES[kind]}: ${text}`).slice(0, 200);
    const parts = [message(kind, text), result !== undefined && message("tool", result)];
    const aside = element("details", "aside", element("summary", "", summary), parts);
    aside.open = mentions(`${text}\n${result ?? ""}`);
    return aside;
  });
}

function distribution({ distribution: chances, low }) {
  const bars = chances.map((chance) => {
    const bar = element("i", "");
    bar.style.height = `${chance * 100}%`;
    return bar;
  });
  const node = element("span", "distribution", bars);
  const points = chances.map((chance, index) => `${low + index}: ${Math.round(chance * 100)}%`);
  node.role = "img";
  node.title = node.ariaLabel = `The judge's distribution. ${points.join(", ")}`;
  return [element("small", "", `${low}`), node, element("small", "", `${low + chances.length - 1}`)];
}

function score(each) {
  const shape = each.distribution.length && element("span", "shape", distribution(each));
  return element("span", "score", each.metric, toned(each.value), shape);
}

function turn({ messages, reasoning, scores }) {
  return [
    ...transcript(messages),
    reasoning && folded("Reasoning", body(reasoning), reasoning),
    element("div", "scores", scores.map(score)),
    ...scores.map((each) => each.reason && element("small", "text", `${each.metric}: `, element("bdi", "", highlighted(each.reason)))),
  ];
}

function ending({ rest, outcome, error }) {
  const verdict = element("div", "scores", outcome.map(toned));
  return [...transcript(rest), verdict, error && element("small", "text", highlighted(error))];
}

// A session that failed is shown in the row of the turn that it did not finish, if there is one.
const failedIn = (arm, index) => index === arm.turns.length && arm.outcome[0][1] === "bad";

function turnOrEnding(arm, index) {
  if (arm.turns[index]) return turn(arm.turns[index]);
  return failedIn(arm, index) ? ending(arm) : [element("small", "text", "The session ended before this turn.")];
}

function row(label, arms, content) {
  const cells = arms.map((arm) => {
    const cell = element("div", "cell", element("b", "swatch", arm.name), content(arm));
    cell.style.setProperty("--color", arm.color);
    return cell;
  });
  return [element("h4", "", label), element("div", "columns", cells)];
}

const title = ({ id, repeat }) => (repeat === null ? id : `${id} · repeat ${repeat}`);

// Until the arms first differ there is nothing to compare, so those turns fold into one column.
function sharedTurns([first, ...others]) {
  const differs = (each, index) => others.some((arm) => JSON.stringify(arm.turns[index]) !== JSON.stringify(each));
  if (!others.length) return [];
  const count = first.turns.findIndex(differs);
  return count < 0 ? first.turns : first.turns.slice(0, count);
}

function sharedPart(shared, open) {
  const turns = shared.flatMap((each, index) => [element("h4", "", `Turn ${index}`), ...turn(each)]);
  const which = shared.length > 1 ? `Turns 0 to ${shared.length - 1} are` : "Turn 0 is";
  const node = folded(`${which} the same in each arm`, element("div", "cell", turns), textIn(shared));
  node.open ||= open;
  return node;
}

function drawCase(view, shown) {
  const { history, arms, goal, tags, moves } = shown;
  const earlier = history.length > LONGEST_OPEN_HISTORY ? history.slice(0, -1) : [];
  const turns = Array.from({ length: Math.max(0, ...arms.map((arm) => arm.turns.length)) }, (_, index) =>
    row(`Turn ${index}`, arms, (arm) => turnOrEnding(arm, index)),
  );
  const shared = sharedTurns(arms);
  const parts = [
    element("h3", "", highlighted(title(shown))),
    element("div", "scores", moves.map(toned), tags.map((tag) => element("span", "score", highlighted(tag)))),
    goal && element("small", "text", "The user's goal: ", element("bdi", "", highlighted(goal))),
    earlier.length && folded(`${earlier.length} earlier messages`, transcript(earlier), textIn(earlier)),
    ...transcript(history.slice(earlier.length)),
    shared.length && sharedPart(shared, shared.length === turns.length),
    ...turns.slice(shared.length).flat(),
    ...row("End", arms, (arm) => ending(turns.some((_, index) => failedIn(arm, index)) ? { ...arm, rest: [], error: "" } : arm)),
  ];
  view.replaceChildren(...parts.filter(Boolean));
}
