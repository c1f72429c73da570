// A chart is drawn when it comes near the screen, so that a page of many runs opens at once.
document.querySelectorAll("section.run").forEach((section, position) => {
  const chart = CHARTS[position];
  const element = section.querySelector(".chart");
  let drawing;
  const draw = () => (drawing ??= drawChart(element, chart));

  element.style.height = `${chartHeight(chart)}px`;
  new IntersectionObserver((seen) => seen.some((entry) => entry.isIntersecting) && draw(), {
    rootMargin: "400px",
  }).observe(element);

  for (const button of section.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", async () => {
      await draw();
      await Plotly.relayout(element, { "xaxis.range": padded(chart.zooms[button.dataset.zoom]) });
      element.scrollIntoView({ behavior: "smooth", block: "nearest" });
    });
  }
});
