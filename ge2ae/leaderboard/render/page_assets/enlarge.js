// Shows a picture of the dialog at twice its size or more. On a phone that is wider than the screen, so it scrolls.
const LEAST_ENLARGEMENT = 2;

// Returns the picture as a button. `notes` makes the elements that go below the enlarged picture.
function enlargeable(thumbnail, title, notes = () => []) {
  return button(() => enlarge(thumbnail, title, notes()), { title: "Enlarge" }, thumbnail);
}

function enlarge(thumbnail, title, notes) {
  const { width, height } = thumbnail.getBoundingClientRect();
  const aspect = thumbnail.naturalWidth / thumbnail.naturalHeight;
  const shownWidth = Math.min(width, height * aspect); // It may leave a part of its box empty.
  const style = `--aspect: ${aspect}; --least-width: ${LEAST_ENLARGEMENT * shownWidth}px`;
  const picture = html("img", { src: thumbnail.src, alt: thumbnail.alt, style });
  const frame = html("div", { class: "frame", tabindex: 0 }, picture);
  picture.addEventListener("click", () => frame.classList.toggle("whole"));
  byId("enlarged-title").textContent = title;
  byId("enlarged-body").replaceChildren(frame, ...notes);
  byId("enlarged").showModal();
  if (frame.scrollWidth > frame.clientWidth + 1 || frame.scrollHeight > frame.clientHeight + 1) {
    frame.after(note("Scroll, or tap to see it whole."));
  }
  frame.scrollTo((frame.scrollWidth - frame.clientWidth) / 2, (frame.scrollHeight - frame.clientHeight) / 2);
}
