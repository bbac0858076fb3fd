//! The macros that declare layouts and codes.

/// Declares a structure as `Name("Linux's name", bits) { field: Type = offset + width, ... }`.
///
/// Each field gets `field()`, `set_field(value)` and `with_field(value)`. `in "member"` names the
/// member of Linux's structure that holds a field, where the two differ.
macro_rules! layout {
    (
        $(#[$doc:meta])*
        $name:ident($counterpart:literal, $bits:literal) {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $offset:literal + $width:literal $(in $within:literal)?,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub [u8; $bits / 8]);

        #[allow(clippy::int_plus_one, clippy::len_without_is_empty)]
        const _: () = {
            use $crate::value::Value;
            $(
                assert!($offset + $width <= $bits, "the field is outside its structure");
                assert!($width <= <$type>::BITS, "the field is wider than its type");
                assert!(
                    $offset % 8 + $width <= 64 || $offset % 8 == 0 && $width == <$type>::BITS,
                    "a wide field is whole bytes",
                );
            )*

            pastey::paste! {
                impl $name {$(
                    #[doc = concat!("Reads `", stringify!($field), "`.")]
                    $(#[$field_doc])*
                    #[inline(always)]
                    pub fn $field(&self) -> $type {
                        Value::get(&self.0, $offset, $width)
                    }

                    #[doc = concat!("Writes `", stringify!($field), "`.")]
                    #[inline(always)]
                    pub fn [<set_ $field>](&mut self, value: $type) {
                        Value::set(value, &mut self.0, $offset, $width);
                    }

                    #[doc = concat!("A copy with `", stringify!($field), "` changed.")]
                    #[inline(always)]
                    #[must_use]
                    pub fn [<with_ $field>](mut self, value: $type) -> Self {
                        self.[<set_ $field>](value);
                        self
                    }
                )*}
            }

            impl $crate::Layout for $name {
                const DESCRIPTION: &'static $crate::Description = &$crate::Description {
                    counterpart: $counterpart,
                    bits: $bits,
                    fields: &[$($crate::Field {
                        name: stringify!($field),
                        within: [$(Some($within),)? None][0],
                        offset: $offset,
                        width: $width,
                        nested: <$type>::NESTED,
                    }),*],
                };
                const ZERO: Self = Self([0; $bits / 8]);

                #[inline(always)]
                fn bytes(&self) -> &[u8] {
                    &self.0
                }

                #[inline(always)]
                fn bytes_mut(&mut self) -> &mut [u8] {
                    &mut self.0
                }
            }

            impl Value for $name {
                const BITS: usize = $bits;
                const NESTED: Option<&'static $crate::Description> =
                    Some(<Self as $crate::Layout>::DESCRIPTION);

                #[inline(always)]
                fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
                    Self(Value::get(bytes, offset, width))
                }

                #[inline(always)]
                fn set(self, bytes: &mut [u8], offset: usize, width: usize) {
                    self.0.set(bytes, offset, width);
                }
            }

            impl std::fmt::Debug for $name {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    <Self as $crate::Layout>::DESCRIPTION.format(&self.0, f)
                }
            }
        };
    };
}

/// Declares several structures, and lists them in `LAYOUTS` for the check against Linux.
macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident $head:tt $fields:tt)*) => {
        $(layout! { $(#[$doc])* $name $head $fields })*

        pub(super) const LAYOUTS: &[&$crate::Description] =
            &[$(<$name as $crate::Layout>::DESCRIPTION),*];
    };
}

/// Declares enumerations as `Name("Linux's prefix"): type { VENDOR_NAME = value, ... }`, with
/// variants in camel case, and lists their values in `CODES`.
macro_rules! codes {
    ($(
        $(#[$doc:meta])*
        $name:ident($prefix:literal): $type:ty { $($variant:ident $(($spelling:literal))? = $value:literal,)* }
    )*) => {
        pastey::paste! {$(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            #[repr($type)]
            pub enum $name {$(
                #[doc = concat!("`", stringify!($variant), "`")]
                [<$variant:camel>] = $value,
            )*}

            impl $name {
                /// The variant with this value.
                #[inline]
                pub const fn from_code(code: $type) -> Option<Self> {
                    match code {
                        $($value => Some(Self::[<$variant:camel>]),)*
                        _ => None,
                    }
                }

                /// The vendor's name for it.
                pub const fn name(self) -> &'static str {
                    match self {
                        $(Self::[<$variant:camel>] => [$($spelling,)? stringify!($variant)][0],)*
                    }
                }
            }
        )*}

        pub(super) const CODES: &[$crate::Code] = &[$($(
            $crate::Code { prefix: $prefix, name: [$($spelling,)? stringify!($variant)][0], value: $value },
        )*)*];
    };
}
