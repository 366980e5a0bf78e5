//! Time zones by name.

use jiff::tz::{self, TimeZone};

use super::CronError;
use super::error::excerpt;

pub(super) const UTC: &str = "UTC";

pub(super) fn find(typed: &str) -> Result<TimeZone, CronError> {
    let name = typed.trim().replace(' ', "_");
    TimeZone::get(&name)
        .ok()
        .filter(|zone| zone.iana_name().is_some())
        .ok_or_else(|| CronError::UnknownZone { name: excerpt(typed), similar: of_city(&name) })
}

/// The zone that is named after this city.
fn of_city(city: &str) -> Option<String> {
    let names = tz::db().available().map(|name| name.as_str().to_owned());
    names
        .filter(|name| name.rsplit('/').next().is_some_and(|last| last.eq_ignore_ascii_case(city)))
        .min_by_key(String::len)
}
