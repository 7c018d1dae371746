// Draws each element that has a data-chart, which monitor/web/plots.py describes, when it scrolls into view.
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const faded = (hex) => `rgba(${[1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16))},0.16)`;
const msOf = (time) => Date.parse(`${time}Z`);
// Plotly reads tags in any text it is given.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function tracesOf(chart, layer) {
  const tone = colour(`plot-${layer.tone}`);
  const shared = { yaxis: layer.band ? "y2" : "y", name: plain(layer.name) };
  const shown = { ...shared, x: chart.starts, xperiod: chart.step_ms, xperiod0: chart.starts[0], xperiodalignment: "middle",
    y: layer.values, hovertext: layer.texts, meta: { links: layer.links },
    hovertemplate: "%{fullData.name}: <b>%{hovertext}</b><extra></extra>" };
  if (layer.kind === "bar") {
    const hatched = { shape: "/", fgcolor: colour("card"), bgcolor: tone, size: 5, solidity: 0.2 };
    return [{ ...shown, type: "bar", width: chart.step_ms * 0.8, marker: { color: tone, line: { width: 0 }, pattern: layer.tone === "fail" ? hatched : {} } }];
  }
  // A point with no neighbour has no line, so it gets a dot.
  const alone = layer.values.map((_, at) => layer.values[at - 1] == null && layer.values[at + 1] == null);
  const line = { ...shown, mode: "lines+markers", cliponaxis: false, line: { color: tone, width: 1.8, dash: layer.dash },
    marker: { size: alone.map((is) => (is ? 5 : 0)), opacity: 1, line: { width: 0 } } };
  if (!layer.band) return [line];
  return [{ ...shared, ...outlineOf(chart, layer.band), mode: "none", fill: "toself", fillcolor: faded(tone), hoverinfo: "skip" }, line];
}

// One closed shape for each unbroken run of intervals, so that none is drawn where nothing was rated.
function outlineOf(chart, [lower, upper]) {
  const runs = [[]];
  lower.forEach((bound, at) => (bound == null ? runs.push([]) : runs.at(-1).push(at)));
  const corners = runs.filter((run) => run.length).flatMap((run) => {
    const places = run.length === 1 ? [[run[0], 0.2], [run[0], 0.8]] : run.map((at) => [at, 0.5]);
    const side = (bounds) => places.map(([at, part]) => [msOf(chart.starts[at]) + part * chart.step_ms, bounds[at]]);
    return [...side(upper), ...side(lower).reverse(), [null, null]];
  });
  return { x: corners.map(([ms]) => ms && new Date(ms).toISOString().slice(0, -1)), y: corners.map(([, bound]) => bound) };
}

function overTime(chart, width) {
  const axis = { fixedrange: true, gridcolor: colour("line"), zerolinecolor: colour("strong-line"), automargin: true, ticklabelstandoff: 6 };
  const rate = chart.layers.find((layer) => layer.band);
  const tallest = Math.max(...chart.layers.flatMap((layer) => (layer.band ? [] : layer.values)));
  const units = { count: { tickformat: "~s", dtick: tallest < 4 ? 1 : undefined }, ms: { ticksuffix: " ms", tickformat: ",~f" }, usd: { tickformat: "$,~r" } };
  const span = msOf(chart.range[1]) - msOf(chart.range[0]);
  let labelled = Infinity;
  const annotations = chart.marks.toReversed().map((mark) => {
    const left = ((msOf(mark.time) - msOf(chart.range[0])) / span) * width;
    const shared = { x: mark.time, y: 1, yref: "paper", yanchor: "bottom", showarrow: false, hovertext: plain(mark.text) };
    if (mark.kind === "alert") return { ...shared, text: "▼", yshift: -4, font: { color: colour("plot-fail") } };
    const label = mark.label.length > 14 ? `${mark.label.slice(0, 13)}…` : mark.label;
    const fits = left + 8 < labelled;
    if (fits) labelled = left - label.length * 7;
    return { ...shared, text: fits ? plain(label) : "·", xanchor: "right", xshift: fits ? -2 : 3 };
  });
  return {
    data: chart.layers.flatMap((layer) => tracesOf(chart, layer)),
    layout: {
      margin: { l: 40, r: 8, t: 20, b: 24 }, barmode: "stack", hovermode: "x unified", hoversubplots: "axis", annotations,
      xaxis: { type: "date", range: chart.range, fixedrange: true, showgrid: false, nticks: Math.max(3, Math.floor(width / (span > 4 * 86400000 ? 60 : 100))), tickangle: 0, ticklabelstandoff: 4,
        automargin: true, hoverformat: "From %b %-d, %H:%M", spikecolor: colour("strong-line"), spikethickness: -2, spikedash: "solid",
        tickformatstops: [{ dtickrange: [null, 86399999], value: span > 86400000 ? "%b %-d, %H:%M" : "%H:%M" }, { dtickrange: [86400000, "M1"], value: "%b %-d" }] },
      yaxis: { ...axis, ...units[chart.unit], rangemode: "tozero", nticks: rate ? 3 : 5, domain: [0, rate ? 0.42 : 1] },
      yaxis2: { ...axis, tickformat: ".1~%", nticks: 4, domain: [0.53, 1], autorangeoptions: { clipmin: 0, clipmax: 1.004, include: 1 } },
      shapes: chart.marks.map((mark) => ({ type: "line", x0: mark.time, x1: mark.time, y0: 0, y1: 1, yref: "paper",
        line: { width: 1, dash: mark.kind === "alert" ? "dot" : "4px,3px", color: colour(mark.kind === "alert" ? "plot-fail" : "muted") } })),
    },
  };
}

function radar(chart) {
  const closed = (list) => [...list, list[0]];
  const turns = chart.axes.map((_, n) => (360 * n) / chart.axes.length);
  const axis = { gridcolor: colour("line"), showline: false };
  return {
    data: chart.layers.map((layer) => ({
      type: "scatterpolar", name: plain(layer.name), r: closed(layer.values), theta: closed(turns), hovertext: closed(layer.texts), hoveron: "points",
      hovertemplate: "%{fullData.name}: <b>%{hovertext}</b><extra></extra>", mode: "lines+markers", cliponaxis: false, fill: "toself",
      fillcolor: faded(colour(`plot-${layer.tone}`)), line: { color: colour(`plot-${layer.tone}`), dash: layer.dash },
    })),
    layout: {
      margin: { l: 84, r: 84, t: 40, b: 40 }, dragmode: false,
      polar: { bgcolor: colour("card"), radialaxis: { ...axis, range: [0, 1.08], dtick: 0.25, showticklabels: false, ticks: "" },
        angularaxis: { ...axis, rotation: 90, direction: "clockwise", ticks: "", tickvals: turns, ticktext: chart.axes.map((name) => plain(name).replace(" ", "<br>")) } },
    },
  };
}

async function draw(element) {
  const chart = JSON.parse(element.dataset.chart);
  const { data, layout } = chart.axes ? radar(chart) : overTime(chart, element.clientWidth);
  const font = { family: getComputedStyle(element).fontFamily, size: 11, color: colour("muted") };
  const hoverlabel = { bgcolor: colour("card"), bordercolor: colour("strong-line"), font: { ...font, size: 12, color: colour("text") } };
  const look = { font, hoverlabel, showlegend: false, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)" };
  await Plotly.newPlot(element, data, { ...look, ...layout }, { displayModeBar: false, responsive: true });
  element.on("plotly_click", ({ points, event }) => {
    const link = pointed(element, points, event);
    if (link) location.assign(link);
  });
  element.dataset.drawn = "";
}

// A click gives every series at that time; the bar under the pointer decides, and otherwise the first with any rows.
function pointed(element, points, event) {
  const linked = points.filter((point) => point.y && point.data.meta?.links).sort((a, b) => a.curveNumber - b.curveNumber);
  const under = linked.find((point) => {
    const layers = element.querySelectorAll(".barlayer .trace");
    const order = element.data.filter((trace) => trace.type === "bar").indexOf(point.data);
    const box = layers[order]?.querySelectorAll(".point")[point.pointIndex]?.getBoundingClientRect();
    return box && box.top <= event.clientY && event.clientY <= box.bottom;
  });
  const point = under ?? linked[0];
  return point?.data.meta.links[point.pointIndex];
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    setTimeout(draw, 0, target);
  }
}, { rootMargin: "300px" });
const drawAll = () => document.querySelectorAll("[data-chart]").forEach((element) => watcher.observe(element));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
drawAll();
