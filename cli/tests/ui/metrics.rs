//! `/metrics`, and the alert rules of the manual.

use std::fs;
use std::process::Command;

use testkit::HOUR;

use crate::dashboard::{Dashboard, an_hour_ago, another};
use crate::site::{Site, message, on_each_store};

on_each_store!(the_gauges_and_totals_are_the_store_s);

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn the_gauges_and_totals_are_the_store_s(site: &Site) {
    site.bury(message("x"), "bad");
    site.fill(3, HOUR);
    site.send(message("x").at(an_hour_ago()));
    site.service.pause().unwrap();
    let metrics = Dashboard::start(&site.tool, "").get("/metrics").body;
    for line in [
        r#"up{queue="orders"} 1"#,
        r#"messages{queue="orders",state="delayed"} 3"#,
        r#"messages{queue="orders",state="ready"} 1"#,
        r#"messages{queue="orders",state="dead"} 1"#,
        r#"oldest_unfinished_seconds{queue="orders"} 36"#,
        r#"paused{queue="orders"} 1"#,
        r#"consumers{queue="orders"} 0"#,
        r#"events_total{queue="orders",event="sent"} 5"#,
        r#"events_total{queue="orders",event="dead"} 1"#,
        r#"problem{queue="orders",problem="late"} 1"#,
        r#"problem{queue="orders",problem="no-consumer"} 0"#,
    ] {
        assert!(metrics.contains(&format!("\ntickwheel_queue_{line}")), "{line} in {metrics}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_rules_fire() {
    let site = Site::sqlite();
    let _queue = another(&site, "a \"name\"\\\nof two lines");
    let (metrics, file) = (
        Dashboard::start(&site.tool, "").get("/metrics").body,
        site.tool.folder.path().join("metrics"),
    );
    fs::write(&file, &metrics).unwrap();
    for words in
        ["check metrics", "check rules docs/alerts.yml", "test rules cli/tests/ui/alerts.yml"]
    {
        let mut promtool = Command::new("promtool");
        promtool.args(words.split(' ')).current_dir(ROOT).stdin(fs::File::open(&file).unwrap());
        let output = promtool.output().expect("promtool is on the PATH");
        assert!(output.status.success(), "{words}: {output:?}");
    }

    let rules = fs::read_to_string(format!("{ROOT}/docs/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("tickwheel_")) {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name} is not served");
    }
}
