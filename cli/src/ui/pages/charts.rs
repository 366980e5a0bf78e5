//! Charts, as SVG that stretches to any width. Their labels are HTML, which does not stretch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use maud::{Markup, html};

use super::parts::empty;
use crate::time;
use crate::ui::forecast::{Bar, Forecast};
use crate::ui::link::Link;
use crate::ui::trend::Trend;
use crate::ui::words::{ago, brief, counted};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;

/// The names and classes of a [`Trend`]'s rates.
pub const RATES: [(&str, &str); 4] =
    [("Sent", "info"), ("Acknowledged", "good"), ("Failed", "warn"), ("Dead", "bad")];

/// The least round number that is no less, and has a round half.
fn ceiling(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * power)
        .find(|&top| top >= value)
        .unwrap_or(10.0 * power)
}

fn plot(label: &str, scale: [String; 2], marks: Markup, axis: &[String]) -> Markup {
    html! {
        div.plot {
            div.scale aria-hidden="true" { span { (scale[0]) } span { (scale[1]) } span { "0" } }
            svg role="img" aria-label=(label) viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
                path.grid d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                (marks)
            }
            div.axis aria-hidden="true" { @for text in axis { span { (text) } } }
        }
    }
}

/// Each bar leads to `list`, from its start.
pub fn due(forecast: &Forecast, list: &Link) -> Markup {
    let Forecast { bars, horizon, .. } = forecast;
    let top = ceiling(bars.iter().map(|bar| bar.count).max().unwrap_or(0).max(4) as f64);
    let width = WIDTH / bars.len() as f64;
    let tip = |bar: &Bar| {
        let (about, count) =
            (if bar.is_estimate { "About " } else { "" }, counted(bar.count, "message"));
        format!(
            "{about}{count}, from {} to {}",
            time::to_the_second(bar.start),
            time::to_the_second(bar.end)
        )
    };
    let marks = html! {
        @for (index, bar) in bars.iter().enumerate().filter(|(_, bar)| bar.count > 0) {
            @let (x, height) = (index as f64 * width, (bar.count as f64 / top * HEIGHT).max(1.5));
            @let from = bar.start.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
            a href=(list.with("from", from).at("list")) tabindex="-1" {
                title { (tip(bar)) }
                rect.reach x=(format!("{x:.1}")) width=(format!("{width:.1}")) height=(HEIGHT) {}
                rect.bar.estimate[bar.is_estimate] x=(format!("{:.1}", x + 0.1 * width))
                    width=(format!("{:.1}", 0.8 * width)) y=(format!("{:.1}", HEIGHT - height))
                    height=(format!("{height:.1}")) {}
            }
        }
    };
    let ahead = (1..=4).map(|quarter| format!("in {}", time::rough(horizon.span() * quarter / 4)));
    let axis = Vec::from_iter(["now".to_owned()].into_iter().chain(ahead));
    let peak = bars.iter().max_by_key(|bar| bar.count).map(tip).unwrap_or_default();
    plot(&format!("Due times. The highest bar: {peak}"), [top, top / 2.0].map(brief), marks, &axis)
}

type Curve = Vec<(SystemTime, f64)>;

fn path(curve: &Curve, top: f64) -> String {
    let (start, end) = (curve[0].0, curve[curve.len() - 1].0);
    let seconds = |time: SystemTime| time.duration_since(start).unwrap_or_default().as_secs_f64();
    let point = |&(time, value): &(SystemTime, f64)| {
        let x = seconds(time) / seconds(end).max(1e-3) * WIDTH;
        format!("{x:.0} {:.1}", HEIGHT - value / top * HEIGHT)
    };
    format!("M{}", Vec::from_iter(curve.iter().map(point)).join("L"))
}

fn line(curve: &Curve, top: f64, class: &str, is_filled: bool) -> Markup {
    let path = path(curve, top);
    html! {
        @if is_filled { path class={ "area " (class) } d={ (path) "V" (HEIGHT) "H0Z" } {} }
        path class={ "line " (class) } d=(path) {}
    }
}

fn peak(curve: &Curve) -> f64 {
    curve.iter().map(|(_, value)| *value).fold(0.0, f64::max)
}

fn past(curve: &Curve) -> [String; 3] {
    let (start, end) = (ago(curve[0].0), ago(curve[curve.len() - 1].0));
    let label = |age: Duration| format!("{} ago", time::rough(age));
    [
        label(start),
        label((start + end) / 2),
        if end.as_secs() < 10 { "now".to_owned() } else { label(end) },
    ]
}

fn too_soon() -> Markup {
    empty("Measuring", "The first points come in a few seconds.")
}

fn rate_curve(trend: &Trend, which: usize) -> Curve {
    trend.curve().map(|(time, rates)| (time, rates[which])).collect()
}

pub fn rates(trend: &Trend) -> Markup {
    let curves = [0, 1, 2, 3].map(|which| rate_curve(trend, which));
    if curves[0].len() < 2 {
        return too_soon();
    }
    let top = ceiling(curves.iter().map(peak).fold(1.0, f64::max));
    let marks = html! {
        @for (curve, (_, class)) in curves.iter().zip(RATES).rev() {
            @if class == "good" || peak(curve) > 0.0 { (line(curve, top, class, class == "good")) }
        }
    };
    plot("Messages per second", [top, top / 2.0].map(brief), marks, &past(&curves[0]))
}

pub fn lateness(trend: &Trend) -> Markup {
    let curve: Curve =
        trend.points().iter().map(|it| (it.time, it.lateness.as_secs_f64())).collect();
    if curve.len() < 2 {
        return too_soon();
    }
    let peak = peak(&curve).max(2.0);
    let unit = [86_400.0, 3600.0, 60.0].into_iter().find(|&unit| peak >= unit).unwrap_or(1.0);
    let top = ceiling(peak / unit) * unit;
    let scale = [top, top / 2.0].map(|seconds| match seconds {
        ..10.0 => format!("{seconds}s"),
        _ => time::rough(Duration::from_secs_f64(seconds)),
    });
    plot("Lateness", scale, line(&curve, top, "accent", true), &past(&curve))
}

/// Of the acknowledgements.
pub fn spark(trend: &Trend) -> Markup {
    let curve = rate_curve(trend, 1);
    let curve = Vec::from_iter(curve.iter().copied().step_by(curve.len() / 40 + 1));
    html! {
        svg.spark aria-hidden="true" viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
            @if curve.len() > 1 && peak(&curve) > 0.0 { (line(&curve, peak(&curve), "good", true)) }
        }
    }
}
