// Shows the figures of the algorithm that is chosen in a backtest's ranking.

document.addEventListener("change", ({ target }) => {
  if (target.name !== "algorithm") return;
  for (const panel of document.querySelectorAll("[data-algorithm]")) panel.hidden = panel.dataset.algorithm !== target.value;
});
