//! The README's chart: a panel of bars for each headline workload.

use crate::report::{Figure, Row, round};
use crate::suite::OURS;

pub const PANELS: [&str; 8] = [
    "churn-1",
    "churn-2",
    "burst",
    "lateness",
    "resident",
    "timeout-2",
    "raw-lifecycle",
    "raw-sparse-10",
];
const WIDTH: usize = 440;
const HEIGHT: usize = 160;
const LABEL: usize = 160;
const LONGEST_BAR: f64 = 205.0;

/// `None` unless the rows have every entrant of every panel.
pub fn draw(rows: &[Row<'_>]) -> Option<String> {
    let is_whole = |row: &&Row<'_>| {
        let has = |name| row.figures.iter().any(|figure| figure.name == name);
        row.workload.entrants.iter().all(|entrant| has(entrant.name))
    };
    let find = |id| rows.iter().filter(is_whole).find(|row| row.workload.id == id);
    let panels = PANELS.into_iter().enumerate().map(|(index, id)| Some(panel(index, find(id)?)));
    let panels = panels.collect::<Option<String>>()?;
    let (width, height) = (2 * WIDTH, PANELS.len() / 2 * HEIGHT + 44);
    Some(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#24292f">
<title>tickwheel beside other timers; shorter bars are better</title>
<rect width="100%" height="100%" rx="6" fill="#ffffff"/>
{panels}<text x="16" y="{}" fill="#57606a">Shorter is better. A bar is a median, and its line the range. Each panel has its own linear scale.</text>
</svg>
"##,
        height - 14
    ))
}

fn panel(index: usize, row: &Row<'_>) -> String {
    let (x, y) = (index % 2 * WIDTH + 16, index / 2 * HEIGHT + 28);
    let mut figures: Vec<_> = row.figures.iter().collect();
    figures.sort_by(|a, b| a.median().total_cmp(&b.median()));
    let range = |figure: &Figure| figure.range().unwrap_or((figure.median(), figure.median()));
    let longest = figures.iter().map(|figure| range(figure).1).fold(0.0, f64::max);
    let length = |value: f64| (value / longest * LONGEST_BAR).ceil() as usize;
    let mut svg = format!(
        "<g transform=\"translate({x} {y})\">\n<text font-size=\"14\" font-weight=\"bold\">{} ({})</text>\n",
        row.workload.title,
        row.unit()
    );
    for (figure, top) in figures.into_iter().zip((12..).step_by(20)) {
        let (colour, weight) =
            if figure.name == OURS { ("#d9480f", "bold") } else { ("#adb5bd", "normal") };
        let (bar, (least, most)) = (length(figure.median()), range(figure));
        svg += &format!(
            r#"<g font-weight="{weight}" transform="translate({LABEL} {top})"><text x="-8" y="11" text-anchor="end">{}</text><rect width="{bar}" height="14" fill="{colour}"/><path d="M{} 7H{}" stroke="black"/><text x="{}" y="11">{}</text></g>
"#,
            figure.name,
            length(least),
            length(most),
            length(most) + 6,
            round(figure.median())
        );
    }
    svg + "</g>\n"
}
