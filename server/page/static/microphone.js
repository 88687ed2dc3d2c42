/** Records from the microphone, which is held only for as long as that takes. */

const INSECURE = "Browsers give the microphone only to a page on HTTPS or on localhost. Open this one in either way.";
const REFUSALS = {
  NotAllowedError: "The microphone is blocked. Allow it for this page, in the browser's or the system's settings.",
  NotFoundError: "No microphone was found. Connect one, and try again.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};
const QUIETEST_DECIBELS = -60;

/** Throws if this page could never record. */
export function checkRecordable() {
  if (!isSecureContext) throw new Error(INSECURE);
  if (!navigator.mediaDevices || !window.MediaRecorder) throw new Error("This browser cannot record sound.");
}

/** `sound` settles after `stop`, or when the microphone is unplugged or taken away. */
export async function record() {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(REFUSALS[error.name] ?? `The microphone cannot be opened: ${error.message}`);
  });
  const release = () => stream.getTracks().forEach((track) => track.stop());
  try {
    const [recorder, parts, meter] = [new MediaRecorder(stream), [], meterOf(stream)];
    recorder.ondataavailable = ({ data }) => parts.push(data);
    const sound = new Promise((resolve) => (recorder.onstop = resolve)).then(() => {
      release();
      meter.close();
      return new Blob(parts, { type: parts[0]?.type });
    });
    recorder.start();
    const startedAt = performance.now();
    return { sound, level: meter.level, stop: () => recorder.stop(), seconds: () => (performance.now() - startedAt) / 1000 };
  } catch (error) {
    release();
    throw new Error(`This browser cannot record sound: ${error.message}`);
  }
}

/** Its level is from 0 to 1. */
function meterOf(stream) {
  const context = new AudioContext();
  const analyser = context.createAnalyser();
  const samples = new Float32Array(analyser.fftSize);
  context.createMediaStreamSource(stream).connect(analyser);

  function level() {
    analyser.getFloatTimeDomainData(samples);
    const decibels = 20 * Math.log10(Math.max(...samples.map(Math.abs)));
    return Math.max(0, 1 - decibels / QUIETEST_DECIBELS);
  }

  return { level, close: () => context.close() };
}
