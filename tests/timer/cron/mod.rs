mod calendar;
mod series;
mod text;

use std::time::SystemTime;

use jiff::Timestamp;
use tickwheel::Cron;

fn cron(text: &str) -> Cron {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn at(text: &str) -> SystemTime {
    text.parse::<Timestamp>().unwrap().try_into().unwrap()
}
