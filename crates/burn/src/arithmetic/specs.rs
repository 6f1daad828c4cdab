//! The arithmetic tests. A card takes each whose PTX is for its generation.

use super::chains::{self, Unit};
use super::matrices::{Element, Shape};
use crate::kernels::Ptx;

pub struct Spec {
    pub name: &'static str,
    pub ptx: Ptx,
    pub kernel: &'static str,
    pub work: Work,
    /// A card's steady load is its test with the highest of these.
    pub heat: u8,
}

#[derive(Clone, Copy)]
pub enum Work {
    Chains(Unit),
    Product(Shape),
}

impl Work {
    /// Of one block in one round. A multiply-add counts as two.
    pub fn operations(self) -> f64 {
        let multiply_adds = match self {
            Self::Chains(_) => chains::MULTIPLY_ADDS,
            Self::Product(shape) => shape.multiply_adds(),
        };
        2.0 * multiply_adds as f64
    }
}

impl Spec {
    /// Whether its known answers leave bits of the mantissa untested.
    pub fn has_vote(&self) -> bool {
        matches!(self.work, Work::Product(shape) if shape.element != Element::Int8)
    }
}

const fn spec(name: &'static str, ptx: Ptx, kernel: &'static str, work: Work, heat: u8) -> Spec {
    Spec {
        name,
        ptx,
        kernel,
        work,
        heat,
    }
}

/// With `kernels/tensor.cu`'s 4 tiles.
const fn mma(element: Element, row_halves: usize, depth_halves: usize) -> Work {
    Work::Product(Shape {
        element,
        row_halves,
        depth_halves,
        tiles: 4,
    })
}

/// With `kernels/hopper.cu`'s 16 tiles.
const fn wgmma(element: Element) -> Work {
    Work::Product(Shape {
        element,
        row_halves: 2,
        depth_halves: 2,
        tiles: 16,
    })
}

#[rustfmt::skip]
pub const SPECS: &[Spec] = &[
    spec("int32",       Ptx::Scalar, "int32",       Work::Chains(Unit::Int32), 0),
    spec("fp32",        Ptx::Scalar, "fp32",        Work::Chains(Unit::Fp32),  1),
    spec("fp64",        Ptx::Scalar, "fp64",        Work::Chains(Unit::Fp64),  0),
    spec("tensor fp16", Ptx::Turing, "turing_fp16", mma(Element::Fp16, 2, 1),  2),
    spec("tensor int8", Ptx::Turing, "turing_int8", mma(Element::Int8, 1, 1),  0),
    spec("tensor fp16", Ptx::Ampere, "ampere_fp16", mma(Element::Fp16, 2, 2),  0),
    spec("tensor bf16", Ptx::Ampere, "ampere_bf16", mma(Element::Bf16, 2, 2),  2),
    spec("tensor tf32", Ptx::Ampere, "ampere_tf32", mma(Element::Tf32, 2, 2),  0),
    spec("tensor int8", Ptx::Ampere, "ampere_int8", mma(Element::Int8, 2, 2),  0),
    spec("tensor fp64", Ptx::Ampere, "ampere_fp64", mma(Element::Fp64, 1, 1),  0),
    spec("tensor fp8",  Ptx::Ada,    "ada_fp8",     mma(Element::Fp8, 2, 2),   0),
    spec("wgmma bf16",  Ptx::Hopper, "hopper_bf16", wgmma(Element::Bf16),      3),
    spec("wgmma fp8",   Ptx::Hopper, "hopper_fp8",  wgmma(Element::Fp8),       0),
];

#[test]
fn every_kernel_is_in_its_ptx() {
    for spec in SPECS {
        assert!(
            spec.ptx
                .text()
                .contains(&format!(".entry {}(", spec.kernel)),
            "{}",
            spec.kernel
        );
    }
}
