//! What the server holds is damaged or lost.

use testkit::{assert_nothing, drain, message, take};
use tickwheel::queue::Limit;

use super::{Server, connect};

#[test]
#[ignore = "needs redis-server"]
fn a_watch_goes_on_after_the_server_loses_its_data() {
    let mut server = Server::start("");
    let queue = connect(&server);
    let mut watch = queue.watch_dead();
    for text in ["before", "after"] {
        queue.send(message(text)).unwrap();
        take(&queue).reject().unwrap();
        assert_eq!(watch.try_recv().unwrap().unwrap().payload().unwrap(), text);
        server.restart();
    }
}

#[test]
#[ignore = "needs redis-server"]
fn damaged_details_block_neither_the_queue_nor_a_key() {
    let server = Server::start("");
    let queue = connect(&server);
    let id = queue.send(message("damaged").key("k")).unwrap().to_string();
    queue.send(message("sound")).unwrap();
    let damage = "redis.call('HSET', KEYS[1], ARGV[1], cmsgpack.pack({ attempts = 'x' }))";
    server.run::<()>(&["EVAL", damage, "1", "tickwheel:{q}:details", &id]);
    assert_eq!(drain(&queue), ["damaged", "sound"]);
    assert!(queue.send(message("again").key("k")).is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn damaged_details_block_neither_a_chain_nor_a_group() {
    let server = Server::start("");
    let queue = connect(&server);
    let damage = |id: String| server.run::<()>(&["HSET", "tickwheel:{q}:details", &id, "?"]);
    damage(queue.send(message("damaged").chain("c")).unwrap().to_string());
    assert_eq!(drain(&queue), ["damaged"]);
    queue.send(message("sound").chain("c")).unwrap();
    assert_eq!(drain(&queue), ["sound"]);

    queue.limit_group("g", Limit::new().at_once(0)).unwrap();
    let ids = ["damaged", "sound"].map(|text| queue.send(message(text).group("g")).unwrap());
    assert_nothing(&queue);
    damage(ids[0].to_string());
    queue.limit_group("g", Limit::new()).unwrap();
    let mut delivered = drain(&queue);
    delivered.sort();
    assert_eq!(delivered, ["damaged", "sound"]);
    assert_eq!(queue.list_groups(None, 9).unwrap().items, []);
}
