const CHARTS = JSON.parse(document.getElementById("charts").textContent);
const PIXELS_PER_WEIGHT = 115;
const MARGIN = 0.06;
const MAX_DOTTED_POINTS = 80;

const colourOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads tags in its labels, and a name from a log must stay text.
const plain = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const isNumber = (value) => typeof value === "number";
const chartHeight = (chart) => 75 + PIXELS_PER_WEIGHT * chart.panels.reduce((sum, panel) => sum + panel.weight, 0);

function padded([left, right]) {
  const pad = (right - left) / 100 || 1;
  return [left - pad, right + pad];
}

// Plotly takes the range of a log axis in powers of ten.
function valueAxis(scale, nticks = 6) {
  const [low, high] = scale.log ? [scale.low, scale.high].map(Math.log10) : [scale.low, scale.high];
  const pad = (high - low) * MARGIN;
  return {
    type: scale.log ? "log" : "linear",
    range: [low - pad, high + pad],
    tickformat: ",.6~g",
    nticks,
    automargin: true,
    zeroline: false,
    gridcolor: "#eaeef2",
  };
}

// Segments whose steps repeat are drawn one after another, so a position is not always a step.
function stepAt(chart, x) {
  const stretch = chart.stretches?.findLast(([first, , shift]) => x >= first + shift);
  return x - (stretch ? stretch[2] : 0);
}

const spelt = (step) => step.toLocaleString("en-US", { maximumFractionDigits: 4 });

function shiftedTicks(chart, [left, right]) {
  const rough = (right - left) / 10;
  const power = 10 ** Math.floor(Math.log10(rough));
  const whole = chart.stretches.every(([first, last]) => Number.isInteger(first) && Number.isInteger(last));
  const spacing = Math.max([1, 2, 5, 10].find((factor) => factor * power >= rough) * power, whole ? 1 : 0);
  const tickvals = [];
  for (const [first, last, shift] of chart.stretches) {
    const stop = Math.min(last, right - shift);
    for (let at = Math.ceil(Math.max(first, left - shift) / spacing); at * spacing <= stop; at++) {
      const x = at * spacing + shift;
      if (!tickvals.length || x - tickvals.at(-1) > spacing / 2) tickvals.push(x);
    }
  }
  return { tickvals, ticktext: tickvals.map((x) => spelt(stepAt(chart, x))) };
}

// The line breaks at NaN and inf, and where the steps go back.
function lineTrace(chart, curve) {
  const x = [];
  const y = [];
  curve.x.forEach((at, index) => {
    if (at < curve.x[index - 1]) x.push(at), y.push(null);
    x.push(at), y.push(isNumber(curve.y[index]) ? curve.y[index] : null);
  });
  // SVG cannot place a dot at 1e308.
  const dotted = x.length <= MAX_DOTTED_POINTS && y.every((value) => Math.abs(value) < 1e60);
  return {
    x,
    y,
    name: plain(curve.name),
    mode: dotted ? "lines+markers" : "lines",
    line: { color: curve.colour, width: 1.3 },
    marker: { size: 4 },
    customdata: x.map((at) => stepAt(chart, at)),
    hovertemplate: `${chart.unit} %{customdata:,}: <b>%{y:.5~g}</b>`,
  };
}

// Markers at the edge stand for the points that the axis cannot show.
function edgeTraces(chart, curve, scale) {
  // Values come rounded to six digits, which may put the highest just past the limit.
  const past = (excess, value) => isNumber(value) && excess > 1e-5 * Math.abs(value);
  return [
    ["triangle-up", scale.high, curve.colour, (value) => past(value - scale.high, value)],
    ["triangle-down", scale.low, curve.colour, (value) => past(scale.low - value, value)],
    ["x-thin-open", scale.high, colourOf("failed"), (value) => !isNumber(value)],
  ].map(([symbol, edge, color, chosen]) => {
    const indices = [...curve.y.keys()].filter((index) => chosen(curve.y[index]));
    return {
      x: indices.map((index) => curve.x[index]),
      y: indices.map(() => edge),
      text: indices.map((index) => `${chart.unit} ${spelt(stepAt(chart, curve.x[index]))}: <b>${curve.y[index]}</b>`),
      mode: "markers",
      marker: { symbol, color, size: 7 },
      hoverinfo: "text",
      showlegend: false,
    };
  });
}

function baseLayout(unit) {
  return {
    margin: { l: 75, r: 15, t: 30, b: 45 },
    font: { family: getComputedStyle(document.body).fontFamily, color: "#59636e" },
    hoverlabel: { namelength: -1 },
    xaxis: { title: { text: unit }, gridcolor: "#eaeef2", zeroline: false, exponentformat: "none", separatethousands: true },
  };
}

const CONFIG = { responsive: true, displaylogo: false, doubleClick: "reset", modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "resetScale2d", "toImage"]] };

function marksOf(chart) {
  const upright = (x0, x1, rest) => ({ x0, x1, y0: 0, y1: 1, yref: "paper", layer: "below", ...rest });
  const label = (x, text, color, xanchor) => ({ x, y: 1, yref: "paper", yanchor: "bottom", xanchor, text, font: { color }, showarrow: false });
  const shapes = chart.spans.map(({ left, right, colour }) =>
    upright(left, right, { type: "rect", fillcolor: colour, line: { color: colour, width: 3 }, opacity: 0.14 }),
  );
  const annotations = chart.spans.filter((span) => span.label).map((span) => label(span.left, `<b>${span.label}</b>`, span.colour, "center"));
  for (const [first, , shift] of chart.stretches?.slice(1) ?? []) {
    shapes.push(upright(first + shift, first + shift, { type: "line", layer: "above", line: { color: "#59636e", width: 1, dash: "dot" } }));
  }
  if (chart.rollback) {
    const [x, text] = chart.rollback;
    shapes.push(upright(x, x, { type: "line", layer: "above", line: { color: colourOf("healthy"), width: 1, dash: "dash" } }));
    annotations.push(label(x, `${text}\u00a0\u00a0`, colourOf("healthy"), "right"));
  }
  return { shapes, annotations };
}

// The panels share one horizontal axis, which links their zoom.
async function drawChart(element, chart) {
  const layout = { ...baseLayout(chart.unit), ...marksOf(chart), height: chartHeight(chart) };
  const total = chart.panels.reduce((sum, panel) => sum + panel.weight, 0);
  const traces = [];
  let top = 1;
  chart.panels.forEach(({ scale, weight, curves }, position) => {
    const suffix = position ? position + 1 : "";
    const bottom = Math.max(top - weight / total, 0);
    const title = { text: plain(curves[0].name), font: { color: curves[0].colour, size: 12 }, standoff: 10 };
    layout[`yaxis${suffix}`] = { ...valueAxis(scale, weight > 1 ? 6 : 4), title, domain: [bottom, position ? top - 0.15 / total : top] };
    layout.xaxis.anchor = `y${suffix}`;
    const lines = curves.map((curve) => ({ ...lineTrace(chart, curve), showlegend: curves.length > 1 }));
    const edges = edgeTraces(chart, curves[0], scale).filter((trace) => trace.x.length);
    traces.push(...[...lines, ...edges].map((trace) => ({ ...trace, yaxis: `y${suffix}` })));
    top = bottom;
  });
  layout.legend = { x: 1, xanchor: "right", y: 0.97, bgcolor: "#fffc" };
  layout.showlegend = chart.panels[0].curves.length > 1;
  layout.xaxis.range = padded(chart.range);

  const shifted = chart.stretches?.some(([, , shift]) => shift);
  if (shifted) Object.assign(layout.xaxis, shiftedTicks(chart, chart.range));
  await Plotly.newPlot(element, traces, layout, CONFIG);
  if (!shifted) return;
  element.on("plotly_relayout", (change) => {
    if ("xaxis.tickvals" in change) return;
    const { tickvals, ticktext } = shiftedTicks(chart, element.layout.xaxis.range);
    Plotly.relayout(element, { "xaxis.tickvals": tickvals, "xaxis.ticktext": ticktext });
  });
}
