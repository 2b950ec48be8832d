// What every page does: links to its sections, and charts.

for (const heading of document.querySelectorAll("section[id] > h2")) {
  const link = document.querySelector("nav").appendChild(document.createElement("a"));
  link.href = `#${heading.parentElement.id}`;
  link.textContent = heading.textContent;
}

async function loadChartLibrary() {
  const packed = atob(document.getElementById("chart-library").textContent);
  const bytes = new Uint8Array(packed.length);
  for (let index = 0; index < packed.length; index++) bytes[index] = packed.charCodeAt(index);
  const source = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const script = document.createElement("script");
  script.textContent = await new Response(source).text(); // the page's policy names its hash
  document.head.append(script);
}

// A long name loses its middle on an axis, and is whole under the pointer.
function shortened(name, longest) {
  const characters = name.match(/&\w+;|[^]/gu) ?? [];
  const half = Math.floor(longest / 2);
  return characters.length > longest ? [...characters.slice(0, half), "…", ...characters.slice(-half)].join("") : name;
}

function draw(plot) {
  if (!plot.clientWidth) return;
  const style = getComputedStyle(plot);
  const color = (name) => style.getPropertyValue(name).trim();
  const { data, layout } = JSON.parse(plot.dataset.figure, (key, value) =>
    key.endsWith("color") && value.startsWith("var(") ? color(value.slice("var(".length, -1)) : (value ?? undefined),
  );
  const hidden = [...plot.parentElement.querySelectorAll("[aria-pressed=false]")];
  const pointedAt = plot.parentElement.querySelector("[aria-pressed=true]:hover");
  for (const trace of data) {
    if (pointedAt && pointedAt.value !== trace.name) trace.opacity = (trace.opacity ?? 1) * 0.15;
    trace.hoverinfo ??= "text";
    trace.visible = !hidden.some((button) => button.value === trace.name);
  }
  for (const axis of [layout.xaxis, layout.yaxis]) {
    Object.assign(axis, { automargin: true, fixedrange: true, zeroline: false, ticklabelstandoff: 6 });
    axis.gridcolor = color("--line");
    axis.title.standoff = 8;
    const longest = Math.min(28, plot.clientWidth / 20);
    axis.labelalias = Object.fromEntries((axis.categoryarray ?? []).map((name) => [name, shortened(`${name}`, longest)]));
  }
  layout.xaxis.showgrid = layout.yaxis.type === "category";
  const rows = layout.yaxis.categoryarray?.length;
  if (rows) layout.yaxis.range = [rows - 0.5, -0.5];
  Object.assign(layout, {
    width: plot.clientWidth,
    height: rows ? 60 + (rows > 8 ? 22 : 30) * rows : 270,
    margin: { l: 8, r: 12, t: 8, b: 8 },
    font: { family: style.fontFamily, size: 12, color: color("--muted") },
    hoverlabel: { bgcolor: color("--card"), font: { color: color("--text") }, align: "left" },
    paper_bgcolor: color("--card"),
    plot_bgcolor: color("--card"),
    showlegend: false,
    barmode: "stack",
    bargap: 0.4,
  });
  Plotly.react(plot, data, layout, { displayModeBar: false });
  if (!plot.dataset.drawnAt) plot.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
  plot.dataset.drawnAt = plot.clientWidth;
}

const plots = document.querySelectorAll(".plot");
if (plots.length) {
  await loadChartLibrary();
  // This draws a chart when it first has a width, too: one that is folded away costs nothing.
  const observer = new ResizeObserver((entries) => {
    const resized = entries.filter(({ target }) => target.dataset.drawnAt != target.clientWidth);
    for (const { target } of resized) setTimeout(draw, 0, target);
  });
  for (const plot of plots) {
    observer.observe(plot);
    for (const button of plot.parentElement.querySelectorAll(".legend button")) {
      button.onmouseenter = button.onmouseleave = () => draw(plot);
      button.onclick = () => {
        button.ariaPressed = button.ariaPressed === "false";
        draw(plot);
      };
    }
  }
  matchMedia("(prefers-color-scheme: dark)").onchange = () => plots.forEach(draw);
}
