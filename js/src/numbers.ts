/** Reads numbers as people type them, and steps them with the arrow keys. */

export interface Limits {
  least: number;
  most: number;
  whole?: boolean;
  /** A value beyond the limits becomes the nearest limit, instead of being refused. */
  clamps?: boolean;
}

/** With no value, the one in use stays. */
export interface Reading {
  value?: number;
  complaint?: string;
}

const DECIMAL = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const GROUPED = /^[1-9]\d{0,2}([, ]\d{3})+$/;
const GROUPED_BY_POINT = /^[1-9]\d{0,2}\.\d{3}$/;

/** Every digit of the value, with the minus that we print. */
export function exact(value: number): string {
  return (Math.abs(value) >= 1e6 ? value.toExponential() : String(value)).replace("e+", "e").replaceAll("-", "−");
}

function withinLimits(value: number, { least, most, whole, clamps }: Limits): Reading {
  if (whole && Number.isFinite(value) && !Number.isInteger(value)) return { complaint: "Type a whole number." };
  if (value >= least && value <= most) return { value };
  const [end, limit] = value < least ? ["least", least] : ["most", most];
  if (clamps) return { value: limit, complaint: `The ${end} is ${exact(limit)}, so that is used.` };
  return { complaint: `The ${end} is ${exact(limit)}.` };
}

export function read(typed: string, limits: Limits): Reading {
  const text = typed.normalize("NFKC").trim().replace(/[−–]/g, "-");
  if (!text) return { complaint: "Type a number." };
  const digits = text.replace(/\D/g, "");
  if (limits.whole && GROUPED.test(text)) return withinLimits(Number(digits), limits);
  if (!DECIMAL.test(text)) return { complaint: `“${typed.trim().slice(0, 20)}” is not a number.` };
  const value = Number(text.replace(",", ".")) + 0; // no negative zero
  const mayBeGrouped = (limits.whole ? GROUPED_BY_POINT : GROUPED).test(text) && Number(digits) <= limits.most;
  return mayBeGrouped
    ? { complaint: `Type ${value} or ${digits}: “${text}” could mean either.` }
    : withinLimits(value, limits);
}

/** One step up or down. With `log` it moves the first digit, and `step` is only the way out of zero. */
export function stepped(value: number, direction: 1 | -1, step: number, log = false): number {
  const size = log && value > 0 ? 10 ** Math.floor(Math.log10(value) + direction * 1e-9) : step;
  const next = value + direction * size;
  return Math.abs(next) < Math.abs(size) * 1e-9 ? 0 : Number(next.toPrecision(12));
}

export const clamp = (value: number, low: number, high: number) => Math.min(high, Math.max(low, value));
