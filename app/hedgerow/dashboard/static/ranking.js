// Shows the part of a backtest that belongs to the algorithm, or the series, that is chosen.

function showChosen() {
  const chosen = new Map([...document.querySelectorAll("[type=radio]:checked")].map((radio) => [radio.name, radio.value]));
  for (const part of document.querySelectorAll("[data-shown-by]")) {
    if (chosen.has(part.dataset.shownBy)) part.hidden = part.dataset.value !== chosen.get(part.dataset.shownBy);
  }
}

document.addEventListener("change", showChosen);
// After Back, a browser ticks what was ticked before, and tells no one.
addEventListener("pageshow", () => setTimeout(showChosen));
