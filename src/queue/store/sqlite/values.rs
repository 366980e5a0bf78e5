//! A statement's parameters. rusqlite's own traits cannot be read back alike in all its versions.

use rusqlite::ToSql;
use rusqlite::types::ValueRef;

pub(super) trait Values {
    /// For our own connection.
    fn list(&self) -> impl AsRef<[&dyn ToSql]>;

    /// For a caller's driver.
    fn plain(&self) -> Vec<ValueRef<'_>>;
}

pub(super) trait Value: ToSql {
    fn plain(&self) -> ValueRef<'_>;
}

macro_rules! value {
    ($($kind:ty),+ => |$it:ident| $plain:expr) => {$(
        impl Value for $kind {
            fn plain(&self) -> ValueRef<'_> {
                let $it = self;
                $plain
            }
        }
    )+};
}
value!(bool, u8, u32, i32 => |number| ValueRef::Integer((*number).into()));
value!(i64 => |number| ValueRef::Integer(*number));
value!(&str, String => |text| ValueRef::Text(text.as_bytes()));
value!(&[u8] => |bytes| ValueRef::Blob(bytes));

impl<V: Value> Value for Option<V> {
    fn plain(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, V::plain)
    }
}

impl<V: Value, const N: usize> Values for [V; N] {
    fn list(&self) -> impl AsRef<[&dyn ToSql]> {
        self.each_ref().map(|value| value as &dyn ToSql)
    }

    fn plain(&self) -> Vec<ValueRef<'_>> {
        self.iter().map(V::plain).collect()
    }
}

macro_rules! tuples {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        #[allow(non_snake_case)]
        impl<$first: Value, $($rest: Value),+> Values for ($first, $($rest),+) {
            fn list(&self) -> impl AsRef<[&dyn ToSql]> {
                let ($first, $($rest),+) = self;
                [$first as &dyn ToSql, $($rest),+]
            }

            fn plain(&self) -> Vec<ValueRef<'_>> {
                let ($first, $($rest),+) = self;
                vec![$first.plain(), $($rest.plain()),+]
            }
        }
        tuples!($($rest)+);
    };
}
tuples!(A B C D E F G H I J K L M N O P);
