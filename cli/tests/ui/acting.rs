//! The actions, each by the link or the form that a page has for it.

use std::thread;
use std::time::{Duration, SystemTime};

use testkit::{HOUR, SECOND};
use tickwheel::queue::{Limit, Recurrence};

use crate::dashboard::{Dashboard, ORDERS};
use crate::site::{Site, message, on_each_store};

on_each_store! {
    a_message_is_rescheduled_run_and_cancelled
    a_series_is_skipped_and_a_purge_names_its_end
    dead_letters_are_resent_and_deleted_singly_by_error_or_all
    a_queue_is_paused_and_its_groups_are_limited
}

fn start(site: &Site) -> Dashboard {
    Dashboard::start(&site.tool, "--allow-changes")
}

fn a_message_is_rescheduled_run_and_cancelled(site: &Site) {
    let (id, ui) = (site.send(message("x").key("order-42").after(HOUR)), start(site));
    let page = ui.get(&format!("/message?queue=orders&id={id}"));
    let due = || site.service.get(id).unwrap().unwrap().due();
    let reschedule =
        |when| ui.confirm(&page, "Reschedule", &["New due time"], &format!("when={when}"));

    reschedule("+In+3+hours").says(&["to fall due in 3h"]);
    assert!(due() > SystemTime::now() + 2 * HOUR);
    reschedule("2100-01-01+01:00:00%2B01:00").says(&["at 2100-01-01T00:00:00Z"]);
    let refused = reschedule("90");
    assert!(refused.says(&["has no unit"]).status == 422 && refused.body.contains("value=\"90\""));
    assert_eq!(due(), SystemTime::UNIX_EPOCH + Duration::from_secs(4_102_444_800));

    ui.post(&page.target("Run now"), "").says(&["ready", "is due now"]);
    let delivery = site.receive();
    ui.confirm(&page, "Cancel", &["order-42", "cannot be undone"], "")
        .says(&["A consumer holds message"]);
    delivery.postpone(HOUR).unwrap();

    // Neither a look at the question nor a form without its answer does anything.
    ui.post(&page.target("Cancel"), "").says(&["Cancel the message"]);
    assert_eq!(site.counts(), [0, 1, 0, 0]);
    ui.confirm(&page, "Cancel", &[], "").says(&[&format!("Cancelled message {id}.")]);
    assert_eq!(site.counts(), [0; 4]);
}

fn a_series_is_skipped_and_a_purge_names_its_end(site: &Site) {
    site.service.recur("nightly", vec![], Recurrence::every(HOUR)).unwrap();
    site.fill(2, HOUR);
    let (ui, slot) =
        (start(site), || site.service.get_key("nightly").unwrap().unwrap().slot().unwrap());
    let (page, first) = (ui.get("/queue?name=orders&list=series"), slot());

    ui.confirm(&page, "Skip…", &["series goes on"], "")
        .says(&["Skipped an occurrence of \"nightly\""]);
    ui.post(&page.target("Skip…"), "confirmed=yes").says(&["no longer waiting"]);
    assert_eq!(slot(), first + HOUR);

    // A double click sends the form again before the first has been answered.
    let skip = ui.get("/queue?name=orders&list=series").target("Skip…");
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| ui.post(&skip, "confirmed=yes"))));
    assert_eq!(slot(), first + 2 * HOUR);

    let done =
        ui.confirm(&page, "Purge", &["Purge 3 waiting messages?", "ends the queue's series"], "");
    done.says(&["Nothing waits", "Purged 3 messages, and ended the series \"nightly\"."]);
    assert_eq!(site.counts(), [0; 4]);
}

fn dead_letters_are_resent_and_deleted_singly_by_error_or_all(site: &Site) {
    let ids = ["a", "a", "b", "b", "c", "c", "d", "d"].map(|error| site.bury(message("x"), error));
    let ui = start(site);
    let letter = |index: usize| ui.get(&format!("/message?queue=orders&id={}", ids[index]));
    let list = |more| ui.get(&format!("/queue?name=orders&list=dead{more}"));

    ui.post(&letter(0).target("Resend"), "")
        .says(&[&format!("Resent dead letter {}, as message", ids[0])]);
    ui.confirm(&letter(1), "Delete", &["cannot be undone"], "").says(&["Deleted dead letter"]);
    assert_eq!(site.counts(), [1, 0, 0, 6]);
    ui.confirm(&list("&cause=b"), "Resend these", &["Resend 2 dead letters?"], "")
        .says(&["Resent 2 dead letters."]);
    ui.confirm(&list("&cause=c"), "Delete these", &["Delete 2 dead letters?"], "")
        .says(&["Deleted 2 dead letters."]);
    assert_eq!(site.counts(), [3, 0, 0, 2]);
    list("").says(&["By error Resend all… Delete all… 2 d last"]);
    ui.confirm(&list(""), "Delete all", &["Delete 2 dead letters?"], "")
        .says(&["No dead letters", "Deleted 2"]);
    assert_eq!(site.counts(), [3, 0, 0, 0]);
}

fn a_queue_is_paused_and_its_groups_are_limited(site: &Site) {
    for group in ["bakerx", "bakery"] {
        site.send(message("x").group(group).after(HOUR));
    }
    let (ui, stats) = (start(site), || site.service.stats().unwrap());
    let paused = ui.post(&ui.get(ORDERS).target("Pause"), "");
    assert!(stats().paused);
    ui.post(&paused.target("Resume"), "").says(&["healthy", "Resumed the queue."]);
    assert!(!stats().paused);

    let (page, own) = (ui.get("/queue?name=orders&list=groups"), || {
        site.service.list_groups(None, 2).unwrap().items[1].limit
    });
    let bakery = page.targets().into_iter().find(|it| it.ends_with("group=bakery")).unwrap();
    ui.confirm(&page, "Change", &["Limit each group"], "at_once=7").says(&["now has: 7 at once"]);
    ui.post(&bakery, "confirmed=yes&at_once=+2&rate=5+per+1.5+s")
        .says(&["to 2 at once, 5/1500ms."]);
    for (form, cause) in [("at_once=-1", "a whole number"), ("rate=5/0s", "above zero")] {
        ui.post(&bakery, &format!("confirmed=yes&{form}")).says(&[cause]);
    }
    assert_eq!(own(), Limit::new().at_once(2).rate(5, SECOND * 3 / 2));
    assert!(ui.get(&bakery).body.contains("value=\"5/1500ms\""));
    ui.post(&bakery, "confirmed=yes&at_once=&rate=").says(&["back under the limit for all"]);
    assert_eq!(own(), Limit::new().at_once(7));
}
