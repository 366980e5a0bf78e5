//! `tickwheel relay`.

use std::process::Command;

use testkit::rabbitmq::{Relay, TARGET, delayed};
use testkit::wait_until;

use crate::outages::{redis_url, start_redis};
use crate::receive_once;
use crate::site::Site;

#[test]
#[ignore = "needs rabbitmq-server and redis-server"]
fn the_tool_relays_on_a_shared_store_and_without_one_on_its_file() {
    let site = Site::new(&["#"]);
    let (folder, mut inbox) = (site.folder.path(), site.client.subscribe("#"));
    let (_redis, store) = (start_redis(folder), redis_url(folder));
    let tool = |arguments: &[&str], variables: &[(&str, &str)]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tickwheel"));
        command.args(arguments).current_dir(folder).env_clear().env("RELAY_URL", &site.url);
        command.envs(variables.iter().copied());
        command
    };
    let start = |arguments, variables| {
        let relay = Relay::spawn(tool(arguments, variables));
        relay.wait_for("relaying");
        relay
    };

    // The flag wins over a variable that the relay would refuse.
    let overridden = [("TICKWHEEL_STORE", &*store), ("RELAY_TARGET", "delayed")];
    let relay = start(&["relay", "--target", TARGET], &overridden);
    site.client.publish([("k", "0", delayed(10)), ("k", "1", delayed(3_600_000))]);
    receive_once(&mut inbox, [0]);
    let on_store = |arguments: &[&str]| {
        let output = tool(arguments, &overridden).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap_or_default()
    };
    wait_until(|| on_store(&["stats", "delayed", "--json"])["delayed"] == 1);
    let held = on_store(&["list", "delayed", "delayed", "--json"]);
    on_store(&["reschedule", "delayed", held["id"].as_str().unwrap(), "--after", "0s"]);
    receive_once(&mut inbox, [1]);
    assert!(relay.terminate().success() && !folder.join("relay.db").exists());

    let released = [("RELAY_TARGET", TARGET), ("RELAY_FILE", "own.db")];
    let relay = start(&["relay"], &released);
    site.client.publish([("k", "2", delayed(10))]);
    receive_once(&mut inbox, [2]);
    assert!(relay.terminate().success() && folder.join("own.db").exists());

    let both = Relay::spawn(tool(&["relay"], &[released[0], released[1], overridden[0]]));
    both.wait_for("name different stores");
    assert_eq!(both.wait().code(), Some(2));
}
