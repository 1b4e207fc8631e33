// Words for numbers and times. Clock times are in the browser's time zone.

import { element } from "./dom.js";

const DAY = { month: "short", day: "numeric" };
const MINUTE = { ...DAY, hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

export const minute = new Intl.DateTimeFormat("en", MINUTE).format;
const second = new Intl.DateTimeFormat("en", { ...MINUTE, second: "2-digit" }).format;

export const count = new Intl.NumberFormat("en").format;
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const hours = (number) =>
  count(number >= 100 ? Math.round(number) : Number(number.toFixed(number >= 1 ? 1 : 2)));

export const cost = (each) => `${counted(each.failures, "failure")}, ${hours(each.idleGpuHours)} GPU-hours idle ` +
  `and up to ${hours(each.redoneGpuHours)} redone`;

export function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

export const clock = (stamp) =>
  stamp && element("time", { datetime: stamp, title: stamp }, second(new Date(stamp)));

// Joins texts and elements with dots, leaving out the falsy ones.
export const dotted = (...parts) => parts.filter(Boolean).flatMap((part) => [" · ", part]).slice(1);
