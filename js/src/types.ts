/** What the kernel sends. Mirrors xai_widgets/export/view.py and xai_widgets/widgets/. */

export interface Envelope {
  revision?: number;
  acks?: Record<string, number>;
  notice?: string | null;
  /** The class of the still picture that a live view hides. */
  snapshot?: string;
  /** Which one the notebook should hold. */
  edition?: number;
  /** Why the kernel does not work on: the user has asked, or a view has left the page. */
  stopped?: "asked" | "unseen" | null;
}

export interface Named {
  name: string;
  title: string;
}

export interface Column {
  key: string;
  label: string;
  help: string;
  hasBar: boolean;
  /** The settings that cannot change its numbers. */
  ignores: string[];
}

/** What a metric's verdict answers, and the mark of its winner. */
export interface Question extends Pick<Column, "ignores"> {
  name: string;
  question: string;
  symbol: string;
}

export interface Cell {
  value: number | null;
  text: string;
  detail: string;
  interval: [number, number] | null;
  /** Why there is no value. */
  reason: string | null;
  done: number;
  wanted: number;
}

export interface Mark {
  shape: "band" | "dotted" | "triangle" | "ring" | "tick";
  value: number;
  text: string;
}

/** The axis that a column's bars share, and what is marked on each. */
export interface Bar {
  low: number;
  high: number;
  marks: Mark[];
}

export interface Verdict {
  state: "pending" | "winner" | "open";
  best: string | null;
  text: string;
}

export interface Note {
  text: string;
  severity: "note" | "caution";
}

export interface MethodView extends Named {
  map: string | null;
  /** In a volume, the map's share in each slice, along each axis in turn. */
  weights: string | null;
  unavailable: string | null;
  /** Why the map is zero everywhere. */
  blank: string | null;
  cells: Record<string, Cell>;
}

export interface Volume {
  shape: [number, number, number];
  /** How many voxels along each axis make one on screen. */
  block: [number, number, number];
  spacing: [number, number, number];
  /** The one that it opens on. */
  axis: number;
}

export interface Signal {
  channels: number;
  length: number;
  /** How many samples make one on screen. */
  step: number;
}

export interface ResultView {
  picture: { blob: string; width: number; height: number };
  volume?: Volume;
  signal?: Signal;
  colours: string;
  /** The usual percentile at which the colours saturate. */
  clip: number;
  /** The mask's edge: x1, y1, x2 and y2 of each segment, as shares of the picture. In a volume or signal, its bits. */
  outline: string | null;
  /** The same for the region or the box that is explained. */
  region: string | null;
  maskWeights: string | null;
  /** The method whose map decides which slice is shown first. */
  leading: string | null;
  /** The input's lengths, the last axis first. */
  size: number[];
  device: string;
  layer: string | null;
  model: string;
  image: string;
  target: number;
  task: "classifier" | "segmenter" | "detector";
  /** What the target is, such as a class; what its maps explain, such as a logit; and both, as an axis has them. */
  words: { noun: string; score: string; axis: string };
  /** The top classes, the classes that were found with their areas, or the detections with their scores. */
  classes: { index: number; label: string; share: string }[];
  methods: MethodView[];
  bars: Record<string, Bar>;
  verdicts: Record<string, Verdict>;
  /** Which map to use for what, and the next step. */
  advice: string | null;
  notes: Note[];
  finished: boolean;
}

export interface Settings {
  [name: string]: unknown;
  noise_std: number;
  radius: number;
  perturbation: "gaussian" | "square";
  square_size: number;
  seed: number;
  methods: string[];
  layer: string | null;
}

interface FieldBase {
  name: string;
  label: string;
  help: string;
  /** Always on screen, and not under "More settings". */
  main: boolean;
  /** False while the other settings give it no effect. */
  used: boolean;
}

export interface SliderField extends FieldBase {
  kind: "slider";
  boxLabel: string;
  min: number;
  max: number;
  step: number;
  log: boolean;
  /** What its box takes, which goes beyond the slider's ends. */
  least: number;
  most: number;
  whole: boolean;
}

export interface OptionsField extends FieldBase {
  kind: "one" | "several";
  options: Named[];
}

/** The control of one setting. */
export type Field = SliderField | OptionsField;

export interface Display {
  overlay: number;
  mode: "signed" | "positive" | "absolute";
  clip: number;
  /** Left, top and size of the visible part, as shares of the picture. */
  zoom: [number, number, number];
}

/** What the user has chosen. Null follows the input and its maps. */
export interface Chosen extends Omit<Display, "clip"> {
  clip: number | null;
  axis: number | null;
  slice: number | null;
}

export interface Panel<Row> {
  done: boolean;
  stale: boolean;
  error?: string;
  text?: string;
  rows?: Row[];
}

export interface DrawsPanel extends Panel<{ method: string; draw: number; predicted: number; actual: number }> {
  worst?: Record<string, string>;
  perturbed?: string;
  draw?: number;
}

export type SweepPanel = Panel<{
  metric: "explained" | "sensitivity";
  at_value: number;
  method: string;
  value: number | null;
  low: number | null;
  high: number | null;
  controls: number | null;
}>;

export interface SanityPanel extends Panel<{ stage: string; method: string; similarity: number | null }> {
  /** The heading of each stage. */
  titles?: Record<string, string>;
  flagged?: string[];
  threshold?: number;
}

/** A map's `order` holds, for each pixel, the index of the first of `shares` at which it is gone. */
export interface RemovalPanel
  extends Panel<{ method: string; share: number; removed: number | null; kept: number | null }> {
  shares?: number[];
  maps?: (Named & { order: string })[];
  controls?: Named[];
  /** The fill, as a picture. */
  fill?: string;
}

/** A card that can be copied with another layer or baseline. */
export interface Copyable {
  title: string;
  /** Its name, up to the @. */
  stem: string;
  setting: "layer" | "baseline";
  /** Null on a card that follows the explorer's setting. */
  value: string | null;
  options: string[];
}

/** Where "Find a better method" stands. */
export interface Finding {
  /** In place of the advice. */
  headline: string | null;
  text: string;
  running: boolean;
  /** The settings that it holds for. */
  dependsOn: string[];
}

export interface ExplorerView extends Envelope {
  state: "working" | "stopped" | "done" | "error";
  settings: Settings;
  fields: Field[];
  columns: Column[];
  questions: Question[];
  error?: string | null;
  /** The choices, while the error is that the model's preprocessing is not known. */
  scalings?: (Named & { outcome: string })[];
  /** What has changed since `result` was computed: settings, or "image". */
  changed?: string[];
  progress?: number;
  secondsLeft?: number | null;
  /** For each method whose map is blank, a layer at which it is not. */
  betterLayers?: Record<string, string>;
  /** The methods with a failure that may pass. */
  retriable?: string[];
  result?: ResultView;
  labels?: string;
  /** Whether a text can be typed to become a class. */
  takesPrompts?: boolean;
  /** Whether the region is an object that was clicked. */
  isPicked?: boolean;
  layers?: string[];
  /** The method on whose card the layer is chosen. */
  layerOwner?: string | null;
  copies?: Record<string, Copyable>;
  finding?: Finding | null;
  /** No card beats the removal test's controls. */
  needsOtherMaps?: boolean;
  offered?: Named[];
  open?: string[];
  panels?: { removal?: RemovalPanel; draws?: DrawsPanel; sweep?: SweepPanel; sanity?: SanityPanel };
  /** As a view last had them. */
  display?: Chosen;
  hasPartOfUpload?: boolean;
}

export interface ToyView extends Envelope {
  grids: Record<"input" | "attribution" | "scored" | "noise" | "perturbed" | "moved" | "products", number[]>;
  predicted: number;
  actual: number;
  infidelity: number;
  norm: number;
  sensitivity_abs: number;
  sensitivity: number | null;
  classes: string[];
  logits: number[][];
  probabilities: number[][];
  method: string;
  offered: Named[];
  presets: string[];
  sentence: string;
  tried: { number: number; noise: number[]; infidelity: number; sensitivity: number | null }[];
  mean: number | null;
  maximum: number | null;
}

export interface StudyImage {
  image: string;
  text: string;
  label: string;
  correct: boolean | null;
  /** The true or the predicted class, if the prediction is wrong. */
  mistake: string;
  thumbnail: string | null;
}

export interface StudyColumn extends Pick<Column, "key" | "label" | "help"> {
  better: "higher" | "lower" | null;
  format: "percent" | "number";
}

export interface StudyChoice {
  model: string;
  method: string;
  sort: string;
  descending: boolean;
  limit: number;
  target: number | null;
  truth: number | null;
  correct: boolean | null;
}

export interface StudyView extends Envelope, Pick<ResultView, "verdicts" | "advice"> {
  questions: Question[];
  status: string;
  models: string[];
  methods: Named[];
  /** All can be sorted by. The table has those that its rows have cells for. */
  columns: StudyColumn[];
  rows: {
    model: string;
    method: string;
    cells: Record<string, { text: string; interval: string; images: number; mark: string }>;
  }[];
  /** By model and column: what a blind map scores. */
  chance: Record<string, Record<string, string>>;
  choice: StudyChoice;
  classes: Named[];
  trueClasses: Named[];
  isValue: boolean;
  hasTruth: boolean;
  /** How many images pass the filters, of which `images` are the first. */
  matching: number;
  images: StudyImage[];
  boxes: { method: string; quantiles: [number, number, number, number, number] }[];
  /** The column of the boxes, and of the points' y. */
  plotted: string;
  /** The column of the points' x. */
  against: string;
  points: { method: string; image: string; x: number; y: number }[];
  opened: Opened | null;
  /** The host has no boxes, so this view draws the opened explorer. */
  holdsExplorer: boolean;
}

export interface Opened {
  model: string;
  image: string;
  /** Of its widget. */
  id: string;
  snapshot: string;
}
