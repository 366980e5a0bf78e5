//! The shop over HTTP.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::post;

use crate::Result;
use crate::shop::Shop;

pub fn all(shop: &'static Shop) -> Router {
    let place = async |Path((merchant, order)): Path<(String, String)>| {
        answer(shop.place(&merchant, &order).await)
    };
    let extend = async |Path(order): Path<String>| answer(shop.extend(&order).await);
    let pay = async |Path(order): Path<String>| answer(shop.pay(&order).await);
    let change =
        async |Path(basket): Path<String>| answer(shop.change_basket(&basket).await.map(|()| true));
    Router::new()
        .route("/merchants/{merchant}/orders/{order}", post(place))
        .route("/orders/{order}/extension", post(extend))
        .route("/orders/{order}/payment", post(pay))
        .route("/baskets/{basket}", post(change))
}

fn answer(is_done: Result<bool>) -> (StatusCode, &'static str) {
    match is_done {
        Ok(true) => (StatusCode::OK, "done\n"),
        Ok(false) => (StatusCode::CONFLICT, "the order's status does not allow that\n"),
        Err(error) => {
            eprintln!("{error}");
            (StatusCode::INTERNAL_SERVER_ERROR, "that has failed\n")
        }
    }
}
