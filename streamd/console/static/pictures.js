// Paint the one-byte pictures that the daemons send.

const SIDE = 640; // Canvases are drawn this large, so that outlines are sharp.
const grey = (level) => [level, level, level];

// Blue for less dose and orange for more, which colour-blind readers can tell apart.
export function diverging(level) {
  const share = Math.abs(level - 127.5) / 127.5;
  return (level < 127.5 ? [70, 160, 255] : [255, 150, 30]).map((end) => 24 + share * (end - 24));
}

export function clear(canvas) {
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
}

// Returns a pen that draws in the picture's pixels.
export function paint(canvas, picture, colour = grey) {
  const [rows, columns] = picture.shape;
  const levels = atob(picture.levels);
  const palette = new Uint32Array(Uint8Array.from({ length: 1024 }, (_, at) => colour(at >> 2)[at & 3] ?? 255).buffer);
  const image = new ImageData(columns, rows);
  const pixels = new Uint32Array(image.data.buffer);
  for (let at = 0; at < pixels.length; at++) pixels[at] = palette[levels.charCodeAt(at)];
  const source = new OffscreenCanvas(columns, rows);
  source.getContext("2d").putImageData(image, 0, 0);
  const zoom = SIDE / Math.max(rows, columns);
  [canvas.width, canvas.height] = [columns * zoom, rows * zoom];
  const context = canvas.getContext("2d");
  context.drawImage(source, 0, 0, canvas.width, canvas.height);

  function line(points, closed) {
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x * zoom, y * zoom);
    if (closed) context.closePath();
    for (const [style, width] of [["#000", 7], ["#ffd400", 3.5]]) {
      [context.strokeStyle, context.lineWidth] = [style, width];
      context.stroke();
    }
  }
  return {
    target(centre, outline) {
      if (!centre) return;
      const [x, y] = centre;
      const arm = 8 / zoom;
      if (outline.length) return line(outline, true);
      line([[x - arm, y], [x + arm, y]]);
      line([[x, y - arm], [x, y + arm]]);
    },
    box([left, top, right, bottom]) {
      const gap = 12 / zoom;
      line([[left - gap, top - gap], [right + gap, top - gap], [right + gap, bottom + gap], [left - gap, bottom + gap]], true);
    },
  };
}
