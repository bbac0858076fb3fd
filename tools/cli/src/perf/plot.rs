//! A latency distribution, as bars of text.

use hdrhistogram::Histogram;

const ROWS: u32 = 16;
const WIDTH: u64 = 48;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// Each row's limit is the same multiple of the last, so that both the bulk and the tail show.
pub fn draw(nanoseconds: &Histogram<u64>) -> String {
    let (least, most) = (nanoseconds.min().max(1) as f64, nanoseconds.max());
    let limit = |row| least * (most as f64 / least).powf(f64::from(row) / f64::from(ROWS));
    let mut rows: Vec<_> = (1..ROWS).map(|row| (limit(row) as u64, 0)).chain([(most, 0)]).collect();
    for value in nanoseconds.iter_recorded() {
        let row = rows.partition_point(|&(limit, _)| limit < value.value_iterated_to());
        rows[row].1 += value.count_at_value();
    }

    let tallest = rows.iter().map(|&(_, count)| count).max().unwrap_or(1);
    let mut text = format!("{:>10} {:>10}\n", "up to µs", "count");
    for (limit, count) in rows.into_iter().skip_while(|&(_, count)| count == 0) {
        let eighths = (count * WIDTH * 8).div_ceil(tallest) as usize;
        let bar = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
        text += format!("{:>10.2} {count:>10}  {bar}", limit as f64 / 1e3).trim_end();
        text.push('\n');
    }
    text
}
