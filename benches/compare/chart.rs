//! The README's chart: a panel of bars for each headline workload.

use crate::report::{Row, round};
use crate::suite::OURS;

const PANELS: [&str; 8] = [
    "churn-1",
    "churn-2",
    "burst",
    "lateness",
    "task-memory",
    "timeout-2",
    "raw-lifecycle",
    "raw-sparse-10",
];
const WIDTH: usize = 440;
const HEIGHT: usize = 160;
const LABEL: usize = 160;
const LONGEST_BAR: f64 = 205.0;

pub fn draw(rows: &[Row<'_>]) -> String {
    let picked = PANELS.iter().filter_map(|id| rows.iter().find(|row| row.workload.id == *id));
    let panels: String = picked.enumerate().map(panel).collect();
    let (width, height) = (2 * WIDTH, PANELS.len() / 2 * HEIGHT + 44);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#24292f">
<title>tickwheel beside other Rust timers; shorter bars are better</title>
<rect width="100%" height="100%" rx="6" fill="#ffffff"/>
{panels}<text x="16" y="{}" fill="#57606a">Shorter is better. Each panel has its own linear scale.</text>
</svg>
"##,
        height - 14
    )
}

fn panel((index, row): (usize, &Row<'_>)) -> String {
    let (x, y) = (index % 2 * WIDTH + 16, index / 2 * HEIGHT + 28);
    let mut figures: Vec<_> = row.figures.iter().collect();
    figures.sort_by(|a, b| a.median().total_cmp(&b.median()));
    let longest = figures.last().map_or(1.0, |figure| figure.median());
    let mut svg = format!(
        "<g transform=\"translate({x} {y})\">\n<text font-size=\"14\" font-weight=\"bold\">{} ({})</text>\n",
        row.workload.title,
        row.unit()
    );
    for (figure, top) in figures.into_iter().zip((12..).step_by(20)) {
        let (colour, weight) =
            if figure.name == OURS { ("#d9480f", "bold") } else { ("#adb5bd", "normal") };
        let bar = (figure.median() / longest * LONGEST_BAR).ceil() as usize;
        svg += &format!(
            r#"<g font-weight="{weight}" transform="translate({LABEL} {top})"><text x="-8" y="11" text-anchor="end">{}</text><rect width="{bar}" height="14" fill="{colour}"/><text x="{}" y="11">{}</text></g>
"#,
            figure.name,
            bar + 6,
            round(figure.median())
        );
    }
    svg + "</g>\n"
}
