// The forecast viewer. It draws the data from build_viewer_data in viewer.py, whose quantisation levels these match.
const MAX_TRUTH_LEVEL = 127;
const MISSING_LEVEL = -128;
const VIRIDIS_COLOUR_MAP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const DIVERGING_COLOUR_MAP = [[33, 102, 172], [247, 247, 247], [178, 24, 43]];

// Decode and inflate `base64Text` into an Int8Array.
async function decompressLevels(base64Text) {
  const compressed = new Blob([Uint8Array.from(atob(base64Text), (character) => character.charCodeAt(0))]);
  const stream = compressed.stream().pipeThrough(new DecompressionStream("deflate"));
  return new Int8Array(await new Response(stream).arrayBuffer());
}

// Fill the controls in the element `viewer`, attach its event listeners, and draw the first frame.
async function startViewer(viewer) {
  const data = JSON.parse(viewer.querySelector("script").textContent);
  const { places: geometry, steps: errorScales, levels: maxErrorLevel } = data;
  const levels = await decompressLevels(data.fields);
  const [forecasterSelect, variableSelect, originSlider, horizonSlider] = viewer.querySelectorAll("select, input");
  for (const label of data.labels) forecasterSelect.add(new Option(label));
  for (const name of data.variables) variableSelect.add(new Option(name));
  originSlider.max = data.origins.length - 1;
  horizonSlider.max = data.horizons.length - 1;
  const pointCount = data.shape.reduce((product, size) => product * size);
  const variableCount = data.variables.length;
  const frameCount = data.origins.length * data.horizons.length * variableCount;
  const panels = [...viewer.querySelectorAll("canvas")].map((canvas) => new Panel(canvas, geometry));
  viewer.querySelector(".panels").classList.toggle("wide", panels[0].aspectRatio < 1 / 3);
  let displayedFields = [];

  // Return the levels of one frame. `arrayIndex` is 0 for the truth, and 1 + i for the errors of forecaster i.
  function getFrameLevels(arrayIndex, frameIndex) {
    const start = (arrayIndex * frameCount + frameIndex) * pointCount;
    return Array.from(levels.subarray(start, start + pointCount));
  }

  // Draw the truth, forecast and error that the controls select, and update their captions.
  function drawFrame() {
    const forecasterIndex = forecasterSelect.selectedIndex;
    const variableIndex = variableSelect.selectedIndex;
    const originIndex = originSlider.valueAsNumber;
    const horizonIndex = horizonSlider.valueAsNumber;
    const frameIndex = (originIndex * data.horizons.length + horizonIndex) * variableCount + variableIndex;
    const [low, high] = [data.low[variableIndex], data.high[variableIndex]];
    const scales = errorScales[forecasterIndex];
    const truth = getFrameLevels(0, frameIndex).map((level) =>
      level === MISSING_LEVEL ? NaN : low + ((level + MAX_TRUTH_LEVEL) / (2 * MAX_TRUTH_LEVEL)) * (high - low),
    );
    const error = getFrameLevels(forecasterIndex + 1, frameIndex).map((level, i) =>
      isNaN(truth[i]) ? NaN : level * scales[frameIndex],
    );
    const forecast = truth.map((value, i) => value + error[i]);
    displayedFields = [truth, forecast, error];

    const maxError = maxErrorLevel * Math.max(...scales.filter((_, i) => i % variableCount === variableIndex));
    const unit = data.units[variableSelect.value];
    const unitSuffix = unit ? ` (${unit})` : "";
    const variableLabel = variableSelect.value + unitSuffix;
    panels[0].drawValues(truth, [low, high], VIRIDIS_COLOUR_MAP, variableLabel);
    panels[1].drawValues(forecast, [low, high], VIRIDIS_COLOUR_MAP, variableLabel);
    panels[2].drawValues(error, [-maxError, maxError], DIVERGING_COLOUR_MAP, "error" + unitSuffix);

    const lastSnapshot = data.origins[originIndex] - 1;
    const horizon = data.horizons[horizonIndex];
    originSlider.nextElementSibling.value = lastSnapshot;
    horizonSlider.nextElementSibling.value = horizon;
    const leadTime = data.dt ? `, ${formatNumber(horizon * data.dt)} ${data.units.t ?? "time units"} later` : "";
    viewer.querySelector(".note").textContent =
      `${data.labels[forecasterIndex]}: ${variableLabel} from snapshot ${lastSnapshot},` +
      ` forecasting snapshot ${lastSnapshot + horizon}${leadTime}`;
  }

  // Show the coordinates and values of the point of `panel` that is nearest to the pointer `event`.
  function showPointerValues(panel, event) {
    const index = panel.findNearestPoint(event, pointCount);
    if (index < 0) return;
    const coordinates = panel.getCoordinates(index).map((value, axis) => `${panel.axisLabels[axis]} = ${formatNumber(value, 4)}`);
    const [truth, forecast, error] = displayedFields.map((field) => formatNumber(field[index]));
    const valueText = isNaN(displayedFields[0][index]) ? "no data" : `truth ${truth}, forecast ${forecast}, error ${error}`;
    viewer.querySelector(".pointer").textContent = `At ${coordinates.join(", ")}: ${valueText}`;
  }

  for (const panel of panels) {
    for (const eventType of ["pointermove", "pointerdown"]) {
      panel.canvas.addEventListener(eventType, (event) => showPointerValues(panel, event));
    }
  }
  viewer.addEventListener("input", drawFrame);
  addEventListener("resize", drawFrame);
  drawFrame();
}

document.querySelectorAll(".viewer").forEach(startViewer);
