//! Discovery, on made-up sysfs trees. The lab tests VFIO itself, against a real kernel.

mod groups;
mod names;
mod tree;
