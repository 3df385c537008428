// The pictures of a score's predictions.
function legendOf(classes = []) {
  const items = classes.flatMap(([name, rgb]) => [html("span", {}, colourKey(`rgb(${rgb})`), name), " "]);
  return html("p", { class: "note legend" }, ...items);
}

function sampleOf(picture, { panels, text = "", is_wrong: isWrong, legend }) {
  const pictures = Object.entries({ prediction: picture, ...panels }).map(([name, src]) => {
    const opener = enlargeable(html("img", { src, alt: name }), `The ${name}. ${text}`, () => [legendOf(legend)]);
    return html("figure", {}, opener, html("figcaption", { class: "note" }, name));
  });
  const caption = html("figcaption", {}, html("p", {}, text), legendOf(legend));
  const row = html("div", { class: "panels" }, ...pictures);
  return html("figure", { class: isWrong ? "sample wrong" : "sample" }, row, caption);
}

function predictionsOf({ pictures = [], comparisons }) {
  const samples = pictures.map((picture, index) => sampleOf(picture, comparisons[index]));
  return samples.length ? [heading("Predictions of the first run"), html("div", { class: "gallery" }, ...samples)] : [];
}
