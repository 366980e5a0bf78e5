//! `check`.

use serde_json::Value;
use testkit::HOUR;

use crate::dashboard::an_hour_ago;
use crate::site::{BINARY, Run, Site, Tool, message, on_each_store};

on_each_store!(check_exits_by_each_problem);

fn check_exits_by_each_problem(site: &Site) {
    let unhealthy = |words| site.tool.run(words).fails(1, "unhealthy: 1 of 1 queue");
    site.fill(1, HOUR);
    assert_eq!(site.tool.run("check").ok(), "healthy: 1 queue\n");

    site.send(message("x"));
    assert!(unhealthy("check").starts_with("orders: no consumer: 1 ready message"));
    site.service.pause().unwrap();
    assert!(unhealthy("check orders").starts_with("orders: paused: "));
    site.tool.run("check --ignore Paused,no_consumer").ok();
    site.service.resume().unwrap();

    let delivery = site.receive();
    let id = delivery.id();
    delivery.reject().unwrap();
    let json: Value = serde_json::from_str(&unhealthy("check --json")).unwrap();
    assert!(json["healthy"] == false && json["problems"][0]["problem"] == "dying", "{json}");
    site.tool.run("check --dead-within 0s").ok();
    site.service.remove_dead(id).unwrap();

    // Nothing is ready, and yet it is late.
    site.send(message("x").at(an_hour_ago()));
    site.receive().postpone(HOUR).unwrap();
    assert!(
        unhealthy("check --max-late 5m").starts_with("orders: late: a message that fell due 1h")
    );
    assert_eq!(site.tool.column("check --max-late 2h", "healthy"), [true]);
}

#[test]
fn max_late_is_read_as_people_type_it() {
    let site = Site::sqlite();
    site.send(message("x").at(an_hour_ago()));
    let _held = site.receive().postpone(HOUR);
    let check = |late| {
        Run::from(site.tool.command(BINARY).args(["check", "--max-late", late]).output().unwrap())
    };
    for late in ["5m", " 5 min ", "5 Minutes", "300s", "0.5H", "PT5M", "0s"] {
        check(late).fails(1, "unhealthy");
    }
    for late in ["90m", "1h30m", "1.5 hours", "1D"] {
        check(late).ok();
    }
    for (late, cause) in [
        ("300", "no unit"),
        ("5M", "minutes or months"),
        ("soon", "not a number"),
        ("", "duration"),
    ] {
        check(late).fails(2, cause);
    }
}

#[test]
fn a_probe_of_the_wrong_place_does_not_pass() {
    let site = Site::sqlite();
    site.tool.run("check ordres").fails(3, "did you mean \"orders\"");
    site.tool.run("check --ignore slow").fails(2, "the problems are");
    let tool = Tool::at("missing.db");
    tool.run("check").fails(3, "no such file");
    let socket = tool.folder.path().join("missing.sock");
    Tool::at(&format!("redis+unix://{}", socket.display()))
        .run("check --timeout 100ms")
        .fails(1, "Redis");
}
