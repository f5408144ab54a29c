// One panel of the viewer: a grid, scattered points or a curve, with its axes and colour bar.
const MARGIN_PIXELS = { left: 56, right: 72, top: 12, bottom: 38 };
const MAX_PLOT_HEIGHT_PIXELS = 300;
const MIN_COLOUR_BAR_HEIGHT_PIXELS = 50;

function formatNumber(value, digitCount = 3) {
  return String(Number(value.toPrecision(digitCount))).replace("-", "−");
}

// Return [min, max] of the finite `values`.
function computeRange(values) {
  const finiteValues = values.filter(Number.isFinite);
  return [Math.min(...finiteValues), Math.max(...finiteValues)];
}

// Return the CSS colour at `fraction`, clamped to [0, 1], of `colourMap`, a list of evenly spaced RGB triples.
function interpolateColour(colourMap, fraction) {
  const position = Math.min(Math.max(fraction, 0), 1) * (colourMap.length - 1);
  const index = Math.min(Math.floor(position), colourMap.length - 2);
  return `rgb(${colourMap[index].map((level, i) => level + (colourMap[index + 1][i] - level) * (position - index))})`;
}

// Return round tick values that divide [low, high] into at most `maxIntervalCount` intervals, or else its two ends.
function computeTicks([low, high], maxIntervalCount) {
  const minStep = (high - low) / Math.max(1, maxIntervalCount);
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep * 0.999);
  const firstMultiple = Math.ceil(low / step);
  const tickCount = Math.floor(high / step) - firstMultiple + 1;
  return tickCount > 1 ? Array.from({ length: tickCount }, (_, i) => (firstMultiple + i) * step) : [low, high];
}

// Return the edges of the cells at `centres`. An edge lies halfway between two centres.
function computeCellEdges(centres) {
  if (centres.length === 1) return [centres[0] - 0.5, centres[0] + 0.5];
  const midpoints = centres.slice(1).map((centre, i) => (centre + centres[i]) / 2);
  return [2 * centres[0] - midpoints[0], ...midpoints, 2 * centres.at(-1) - midpoints.at(-1)];
}

class Panel {
  // `geometry` comes from _build_geometry in viewer.py.
  constructor(canvas, geometry) {
    this.canvas = canvas;
    this.axisLabels = geometry.names;
    this.coordinates = geometry.lines;
    this.isScattered = geometry.scattered;
    this.isCurve = this.coordinates.length === 1;
    this.isGrid = !this.isCurve && !this.isScattered;
    this.cellEdges = this.isGrid ? this.coordinates.map(computeCellEdges) : null;
    this.axisRanges = (this.cellEdges ?? this.coordinates).map(computeRange);
    const [xExtent, yExtent] = this.axisRanges.map(([low, high]) => high - low);
    this.aspectRatio = this.isCurve ? 0.5 : yExtent / xExtent;
  }

  // Draw `values` on the scale `limits`, and write their range in the panel's caption.
  drawValues(values, limits, colourMap, valueLabel) {
    const context = this.resizeCanvas();
    const [low, high] = limits[1] > limits[0] ? limits : [limits[0] - 1, limits[0] + 1];
    const [minValue, maxValue] = computeRange(values);
    if (this.isCurve) this.axisRanges[1] = [low, high];
    const tolerance = (high - low) / 100;
    const isClipped = { below: minValue < low - tolerance, above: maxValue > high + tolerance };
    this.drawField(context, values, (value) => interpolateColour(colourMap, (value - low) / (high - low)));
    this.drawAxes(context, this.axisLabels[0], this.axisLabels[1] ?? valueLabel);
    if (!this.isCurve) this.drawColourBar(context, [low, high], colourMap, isClipped);
    const rangeText = minValue <= maxValue ? `ranges from ${formatNumber(minValue)} to ${formatNumber(maxValue)}` : "is missing";
    const clippingText = isClipped.below || isClipped.above ? ", past the scale" : "";
    this.canvas.parentNode.querySelector("span").textContent = rangeText + clippingText;
  }

  // Fit the canvas to its CSS width, and return a context whose origin is the top left corner of the plot.
  resizeCanvas() {
    const { left, right, top, bottom } = MARGIN_PIXELS;
    const availableWidth = this.canvas.clientWidth - left - (this.isCurve ? 16 : right);
    // The plot has the domain's aspect ratio, unless that is extreme.
    const aspectRatio = Math.min(Math.max(this.aspectRatio, 1 / 20), 20);
    this.width = Math.max(10, Math.min(availableWidth, MAX_PLOT_HEIGHT_PIXELS / aspectRatio));
    this.height = this.width * aspectRatio;
    const canvasHeight = Math.max(this.height, MIN_COLOUR_BAR_HEIGHT_PIXELS) + top + bottom;
    this.canvas.width = this.canvas.clientWidth * devicePixelRatio;
    this.canvas.height = canvasHeight * devicePixelRatio;
    const context = this.canvas.getContext("2d");
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, left * devicePixelRatio, top * devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    return context;
  }

  // Convert `coordinate` on `axis` (0 for x, 1 for y) to pixels from the top left corner of the plot.
  toPixel(axis, coordinate) {
    const [low, high] = this.axisRanges[axis];
    const fraction = (coordinate - low) / (high - low || 1);
    return axis ? this.height * (1 - fraction) : this.width * fraction;
  }

  // Return [x, y] of the value at `index`, or [x] on a curve.
  getCoordinates(index) {
    if (!this.isGrid) return this.coordinates.map((axisValues) => axisValues[index]);
    const [x, y] = this.coordinates;
    return [x[index % x.length], y[Math.floor(index / x.length)]];
  }

  // Return the [min, max] pixel coordinates on `axis` of the grid cell at `cellIndex`.
  getCellPixelRange(axis, cellIndex) {
    return computeRange(this.cellEdges[axis].slice(cellIndex, cellIndex + 2).map((edge) => this.toPixel(axis, edge)));
  }

  drawField(context, values, getColour) {
    const columnCount = this.coordinates[0].length;
    const markerSize = this.isCurve ? 3 : Math.max(3, Math.sqrt((this.width * this.height) / values.length) * 0.7);
    values.forEach((value, index) => {
      if (isNaN(value)) return;
      context.fillStyle = this.isCurve ? "#225" : getColour(value);
      if (this.isGrid) {
        const [left, right] = this.getCellPixelRange(0, index % columnCount);
        const [top, bottom] = this.getCellPixelRange(1, Math.floor(index / columnCount));
        // Cells overlap slightly, so that antialiasing leaves no gaps between them.
        context.fillRect(left, top, right - left + 0.6, bottom - top + 0.6);
      } else {
        const [x, y = value] = this.getCoordinates(index);
        const yPixel = Math.min(Math.max(this.toPixel(1, y), 0), this.height);
        context.fillRect(this.toPixel(0, x) - markerSize / 2, yPixel - markerSize / 2, markerSize, markerSize);
      }
    });
  }

  drawAxes(context, xLabel, yLabel) {
    context.fillStyle = context.strokeStyle = "#333";
    context.strokeRect(0, 0, this.width, this.height);
    context.textBaseline = "middle";
    context.textAlign = "center";
    for (const tick of computeTicks(this.axisRanges[0], this.width / 45)) {
      context.fillRect(this.toPixel(0, tick), this.height, 1, 4);
      context.fillText(formatNumber(tick, 6), this.toPixel(0, tick), this.height + 13);
    }
    context.fillText(xLabel, this.width / 2, this.height + 28);
    context.rotate(-Math.PI / 2);
    context.fillText(yLabel, -this.height / 2, 7 - MARGIN_PIXELS.left);
    context.rotate(Math.PI / 2);
    context.textAlign = "right";
    for (const tick of computeTicks(this.axisRanges[1], this.height / 25)) {
      context.fillRect(-4, this.toPixel(1, tick), 4, 1);
      context.fillText(formatNumber(tick, 6), -6, this.toPixel(1, tick), MARGIN_PIXELS.left - 18);
    }
  }

  // Draw a colour bar for [low, high], with an arrowhead at each end that `isClipped` marks.
  drawColourBar(context, [low, high], colourMap, isClipped) {
    const left = this.width + 8;
    const height = Math.max(this.height, MIN_COLOUR_BAR_HEIGHT_PIXELS);
    const gradient = context.createLinearGradient(0, height, 0, 0);
    colourMap.forEach((rgb, i) => gradient.addColorStop(i / (colourMap.length - 1), `rgb(${rgb})`));
    context.fillStyle = gradient;
    context.fillRect(left, 0, 10, height);
    if (isClipped.below) context.fill(new Path2D(`M${left} ${height} l5 9 l5 -9`));
    if (isClipped.above) context.fill(new Path2D(`M${left} 0 l5 -9 l5 9`));
    context.fillStyle = "#333";
    context.textAlign = "left";
    // A range that is narrow relative to its magnitude needs more digits.
    const digitCount = Math.min(8, 2 + Math.max(0, Math.ceil(Math.log10(Math.abs(high) / (high - low)))));
    for (const fraction of [0, 0.5, 1]) {
      const label = formatNumber(low + fraction * (high - low), digitCount);
      context.fillText(label, left + 13, height * (1 - fraction), MARGIN_PIXELS.right - 22);
    }
  }

  // Return the index, below `pointCount`, of the point nearest to the pointer `event`, or -1 outside the axes.
  findNearestPoint(event, pointCount) {
    const pointer = [event.offsetX - MARGIN_PIXELS.left, event.offsetY - MARGIN_PIXELS.top];
    if (Math.min(...pointer) < 0 || pointer[0] > this.width || pointer[1] > this.height) return -1;
    const distances = Array.from({ length: pointCount }, (_, index) =>
      Math.hypot(...this.getCoordinates(index).map((coordinate, axis) => this.toPixel(axis, coordinate) - pointer[axis])),
    );
    return distances.indexOf(Math.min(...distances));
  }
}
