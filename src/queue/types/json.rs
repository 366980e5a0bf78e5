use std::error::Error;

use serde::ser::{self, Serialize, Serializer};

use super::Payload;

/// A [`Payload`] of any `serde` type, stored as JSON. Needs the feature `serde`.
///
/// A value that JSON cannot bring back is refused: one with a float that is not finite, or that is
/// nested more than 127 deep.
///
/// ```
/// use tickwheel::queue::{Json, Payload};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     number: u64,
/// }
///
/// let bytes = Json(Order { number: 42 }).encode()?;
/// assert_eq!(bytes, br#"{"number":42}"#);
/// assert_eq!(Json::<Order>::decode(&bytes)?.number, 42);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Json<T>(pub T);

impl<T> std::ops::Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Payload for Json<T>
where
    T: serde::Serialize + serde::de::DeserializeOwned + Send + Sync + 'static,
{
    fn encode(&self) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        self.0.serialize(Readable::default())?;
        Ok(serde_json::to_vec(&self.0)?)
    }

    fn decode(bytes: &[u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
        Ok(Self(serde_json::from_slice(bytes)?))
    }
}

/// The deepest nesting that `serde_json` reads.
const MAX_DEPTH: u8 = 127;

/// Walks a value, and fails at what `serde_json` would write but not read back the same.
#[derive(Clone, Copy, Default)]
struct Readable {
    depth: u8,
}

type Walked<T = ()> = Result<T, serde_json::Error>;

impl Readable {
    fn deeper(self) -> Walked<Self> {
        if self.depth == MAX_DEPTH {
            return Err(ser::Error::custom(format_args!(
                "it is nested more than {MAX_DEPTH} deep"
            )));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

macro_rules! accept {
    ($($method:ident($($argument:ty),*))*) => {
        $(fn $method(self, $(_: $argument),*) -> Walked { Ok(()) })*
    };
}

macro_rules! enter {
    ($($method:ident($($argument:ty),*) $(.$level:ident())+)*) => {
        $(fn $method(self, $(_: $argument),*) -> Walked<Self> { Ok(self)$(.and_then(Self::$level))+ })*
    };
}

type Name = &'static str;

impl Serializer for Readable {
    type Ok = ();
    type Error = serde_json::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    accept! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_none() serialize_unit() serialize_unit_struct(Name)
        serialize_unit_variant(Name, u32, Name)
    }

    enter! {
        serialize_seq(Option<usize>).deeper()
        serialize_tuple(usize).deeper()
        serialize_tuple_struct(Name, usize).deeper()
        serialize_map(Option<usize>).deeper()
        serialize_struct(Name, usize).deeper()
        serialize_tuple_variant(Name, u32, Name, usize).deeper().deeper()
        serialize_struct_variant(Name, u32, Name, usize).deeper().deeper()
    }

    fn serialize_f32(self, float: f32) -> Walked {
        self.serialize_f64(float.into())
    }

    fn serialize_f64(self, float: f64) -> Walked {
        if float.is_finite() {
            return Ok(());
        }
        Err(ser::Error::custom(format_args!("JSON has only finite numbers, not {float}")))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Walked {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Walked {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> Walked
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.deeper()?)
    }
}

macro_rules! walk_parts {
    ($($compound:ident: $($method:ident($($name:ty)?))+;)*) => {$(
        impl ser::$compound for Readable {
            type Ok = ();
            type Error = serde_json::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Walked {
                part.serialize(*self)
            })+

            fn end(self) -> Walked {
                Ok(())
            }
        }
    )*};
}

walk_parts! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(Name);
    SerializeStructVariant: serialize_field(Name);
}
