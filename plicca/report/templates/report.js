"use strict";

for (const figure of document.querySelectorAll("figure.slider")) {
  const frames = [...figure.querySelectorAll("img")];
  const slider = figure.querySelector("input");
  const button = figure.querySelector("button");
  let timer = null;
  let direction = -1;

  const show = () => {
    const current = frames[slider.valueAsNumber];
    for (const frame of frames) frame.hidden = frame !== current;
    figure.querySelector("output").textContent = current.dataset.step;
    slider.setAttribute("aria-valuetext", current.dataset.step);
  };
  const advance = () => {
    if (!frames[slider.valueAsNumber + direction]) direction = -direction;
    slider.valueAsNumber += direction;
    show();
  };
  const play = (playing) => {
    clearInterval(timer);
    timer = playing ? setInterval(advance, 180) : null;
    button.textContent = playing ? "Pause" : "Play";
  };

  slider.addEventListener("input", () => {
    play(false);
    show();
  });
  button.addEventListener("click", () => play(timer === null));
  show();
}

// Made here, so that the file holds each picture once.
for (const figure of document.querySelectorAll("figure.still")) {
  const image = figure.querySelector("img");
  const link = document.createElement("a");
  link.href = image.src;
  link.download = `${image.alt.toLowerCase().replace(/\W+/g, "-")}.svg`;
  link.textContent = "Save as SVG";
  figure.querySelector("figcaption").append(" ", link);
}

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
