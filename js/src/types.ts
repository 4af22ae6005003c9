/** What the kernel sends. Mirrors xai_widgets/export/view.py and xai_widgets/widgets/. */

export interface Envelope {
  revision?: number;
  acks?: Record<string, number>;
  notice?: string | null;
  /** The class of the still picture that a live view hides. */
  snapshot?: string;
}

export interface Named {
  name: string;
  title: string;
}

export interface Cell {
  value: number | null;
  text: string;
  detail: string;
  done: number;
  wanted: number;
}

export const METRICS = ["explained", "infidelity", "sensitivity"] as const;
export type Metric = (typeof METRICS)[number];

export interface MethodView extends Named, Record<Metric, Cell> {
  map: string | null;
  unavailable: string | null;
  interval: [number, number] | null;
}

export interface ResultView {
  picture: { blob: string; width: number; height: number };
  colours: string;
  size: [number, number];
  device: string;
  layer: string | null;
  model: string;
  image: string;
  target: number;
  classes: { index: number; label: string; share: string }[];
  methods: MethodView[];
  controls: number | null;
  ceiling: number | null;
  key: { controls: string; ceiling: string };
  verdict: { best: string | null; text: string };
  notes: string[];
  finished: boolean;
  settingsLine: string;
  call: string;
}

export interface Settings {
  noise_std: number;
  radius: number;
  n_samples: number;
  perturbation: "gaussian" | "square";
  square_size: number;
  target: number | null;
  seed: number;
  methods: string[];
  layer: string | null;
}

export interface Display {
  overlay: number;
  mode: "signed" | "positive" | "absolute";
  clip: number;
  /** Left, top and size of the visible part, as shares of the picture. */
  zoom: [number, number, number];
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
  flagged?: string[];
  threshold?: number;
}

export interface ExplorerView extends Envelope {
  state: "working" | "done" | "error";
  settings: Settings;
  error?: string | null;
  stale?: boolean;
  progress?: number;
  result?: ResultView;
  labels?: string;
  layers?: string[];
  offered?: Named[];
  open?: string[];
  panels?: { draws?: DrawsPanel; sweep?: SweepPanel; sanity?: SanityPanel };
  /** Only in an exported file. */
  display?: Display;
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
  thumbnail: string | null;
}

export interface StudyView extends Envelope {
  status: string;
  verdict: string;
  models: string[];
  methods: Named[];
  cells: { model: string; method: string; share: number; explained: string; detail: string; best: boolean }[];
  model: string;
  method: string;
  boxes: { method: string; quantiles: [number, number, number, number, number] }[];
  points: { method: string; image: string; explained: number; sensitivity: number }[];
  best: StudyImage[];
  worst: StudyImage[];
  opened: string;
}
