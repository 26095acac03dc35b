// WCAG's contrast ratio for each pair of a text's colour and the background behind it.
() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(colour) {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const linear = (share) => (share <= 0.04045 ? share / 12.92 : ((share + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((level) => linear(level / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  function background(node) {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? background(node.parentElement) : colour;
  }
  const ratios = {};
  for (const node of document.querySelectorAll("body :not(script, style, option, metadata *)")) {
    if (![...node.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim())) continue;
    const style = getComputedStyle(node);
    const pair = [node instanceof SVGElement ? style.fill.replace("currentcolor", style.color) : style.color, background(node)];
    if (pair in ratios) continue;
    const [dark, light] = pair.map(luminance).sort((a, b) => a - b);
    ratios[pair] = (light + 0.05) / (dark + 0.05);
  }
  return ratios;
}
