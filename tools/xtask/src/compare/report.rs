//! The results as lines, as a table and as a chart.

use super::Row;

const OWN: &str = "hcakit";
const UCX: &str = "ucx-rc_mlx5";

impl Row {
    fn of(&self, config: &str) -> Option<f64> {
        self.medians.iter().find(|(name, _)| name == config).map(|(_, ns)| *ns)
    }

    fn libmlx5_best(&self) -> Option<f64> {
        let libmlx5 = self.medians.iter().filter(|(name, _)| !name.starts_with(OWN) && name != UCX);
        libmlx5.map(|(_, ns)| *ns).min_by(f64::total_cmp)
    }
}

pub fn plain(rows: &[Row]) -> String {
    let lines = rows.iter().flat_map(|Row { case, medians, .. }| {
        medians.iter().map(move |(config, ns)| format!("{case} {config} {ns:.2}\n"))
    });
    lines.collect()
}

/// A Markdown table, with a further line for each other way in which hcakit can do a case.
pub fn table(rows: &[Row]) -> String {
    const WIDTHS: [usize; 7] = [30, 15, 12, 5, 6, 19, 19];
    let line = |cells: [String; 7]| {
        let cells = cells.iter().zip(WIDTHS).map(|(cell, width)| format!(" {cell:width$} |"));
        format!("|{}\n", cells.collect::<String>())
    };
    let head = [
        "Case, in ns",
        "libmlx5 default",
        "libmlx5 best",
        "UCX",
        OWN,
        "Over libmlx5 (goal)",
        "Over UCX (goal)",
    ];
    let mut text = line(head.map(String::from)) + &line(WIDTHS.map(|width| "-".repeat(width)));
    let time = |ns: Option<f64>| ns.map_or_else(String::new, |ns| format!("{ns:.2}"));
    for row in rows {
        for (config, ns) in &row.medians {
            let Some(variant) = config.strip_prefix(OWN) else { continue };
            let ratio = |peer: Option<f64>, goal: Option<f64>| match (peer, goal) {
                (None, _) => String::new(),
                (Some(peer), Some(goal)) if variant.is_empty() => {
                    let verdict = if peer / ns < goal { ", missed" } else { "" };
                    format!("{:.2} ({goal}{verdict})", peer / ns)
                }
                (Some(peer), _) => format!("{:.2}", peer / ns),
            };
            text += &line([
                format!("`{}`{}", row.case, variant.replace('-', ", ")),
                time(row.of("default")),
                time(row.libmlx5_best()),
                time(row.of(UCX)),
                time(Some(*ns)),
                ratio(row.libmlx5_best(), Some(row.goals.0)),
                ratio(row.of(UCX), row.goals.1),
            ]);
        }
    }
    text
}

/// Horizontal bars, in SVG.
pub fn chart(rows: &[Row]) -> String {
    const SERIES: [(&str, &str); 3] =
        [("libmlx5 at its best", "#8c959f"), ("UCX", "#d4a72c"), (OWN, "#0969da")];
    const LEFT: f64 = 160.0;
    const BAR: usize = 10;
    let scale = 540.0 / rows.iter().filter_map(Row::libmlx5_best).fold(0.0, f64::max);
    let mut body = "<text x='10' y='20' font-size='13'>CPU time an operation, in nanoseconds, \
                    with no adapter and no PCIe</text>\n"
        .to_owned();
    for (index, (name, colour)) in SERIES.into_iter().enumerate() {
        let x = LEFT + 150.0 * index as f64;
        body += &format!("<rect x='{x}' y='31' width='10' height='10' fill='{colour}'/>");
        body += &format!("<text x='{}' y='40'>{name}</text>\n", x + 15.0);
    }
    let mut y = 55;
    for row in rows {
        body += &format!(
            "<text x='{}' y='{}' text-anchor='end'>{}</text>\n",
            LEFT - 8.0,
            y + 13,
            row.case
        );
        for (ns, (_, colour)) in
            [row.libmlx5_best(), row.of(UCX), row.of(OWN)].into_iter().zip(SERIES)
        {
            let Some(ns) = ns else { continue };
            let (width, label) = (ns * scale, LEFT + ns * scale + 4.0);
            body += &format!(
                "<rect x='{LEFT}' y='{y}' width='{width:.0}' height='9' fill='{colour}'/>"
            );
            body += &format!("<text x='{label:.0}' y='{}' font-size='9'>{ns:.1}</text>\n", y + 8);
            y += BAR;
        }
        y += 6;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='740' height='{y}' font-family='sans-serif' \
         font-size='11'>\n<rect width='740' height='{y}' fill='white'/>\n{body}</svg>\n"
    )
}
