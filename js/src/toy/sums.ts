/** Prints sums with as many digits as it takes for them to hold when done by hand. */

const MOST_DECIMALS = 10;
const FLOAT32_NOISE = 1e-6;

/** From `least` to `most` decimals, with no zeros at the end beyond `least`. */
export function fixed(value: number, least = 2, most = least): string {
  const rounded = Number(value.toFixed(most)) + 0;
  const text = rounded.toFixed(most).replace(new RegExp(`0{0,${most - least}}$`), "");
  return text.replace("-", "−");
}

const printedAs = (text: string) => Number(text.replaceAll("−", "-"));

function halfOfLastDigit(text: string): number {
  const [mantissa = "", exponent = "0"] = text.split("e");
  return 0.5 * 10 ** (printedAs(exponent) - (mantissa.split(".")[1]?.length ?? 0));
}

/** The operands as text, such that `work` on what is printed rounds to `result`; and "≈" if no digits achieve that. */
export function holding(operands: number[], work: (printed: number[]) => number, result: string) {
  const printed = (decimals: number) => operands.map((value) => fixed(value, 3, decimals));
  for (let decimals = 3; decimals <= MOST_DECIMALS; decimals++) {
    const gap = Math.abs(work(printed(decimals).map(printedAs)) - printedAs(result));
    if (gap <= halfOfLastDigit(result) * (1 + FLOAT32_NOISE)) return { texts: printed(decimals), sign: "=" };
  }
  return { texts: printed(3), sign: "≈" };
}

export const bracketed = (text = "") => (text.startsWith("−") ? `(${text})` : text);
