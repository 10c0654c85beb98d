//! Draws the ratios to rslock as bars.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const AHEAD: RGBColor = RGBColor(42, 120, 180);
const BEHIND: RGBColor = RGBColor(214, 120, 40);

pub(crate) fn draw(speedups: &[(String, f64)], file: &Path) -> Result<()> {
    let rows = speedups.len() as f64;
    let canvas = SVGBackend::new(file, (860, 90 + 30 * rows as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let widest = speedups.iter().map(|(_, ratio)| *ratio).fold(1.0, f64::max) * 1.12;
    let mut chart = ChartBuilder::on(&canvas)
        .caption("Times better than rslock 0.10 at its best settings", ("sans-serif", 20))
        .margin(12)
        .margin_left(340)
        .x_label_area_size(24)
        .build_cartesian_2d(0.0..widest, 0.0..rows)?;
    chart.configure_mesh().disable_mesh().disable_y_axis().draw()?;

    let text = |side| TextStyle::from(("sans-serif", 15)).pos(Pos::new(side, VPos::Center));
    for (index, (title, ratio)) in speedups.iter().enumerate() {
        let middle = rows - index as f64 - 0.5;
        let colour = if *ratio >= 1.0 { AHEAD } else { BEHIND };
        let bar = Rectangle::new([(0.0, middle - 0.35), (*ratio, middle + 0.35)], colour.filled());
        chart.draw_series([bar])?;
        let (left, y) = chart.backend_coord(&(0.0, middle));
        let (right, _) = chart.backend_coord(&(ratio.max(1.0), middle));
        canvas.draw_text(title, &text(HPos::Right), (left - 8, y))?;
        canvas.draw_text(&format!("{ratio:.2}x"), &text(HPos::Left), (right + 6, y))?;
    }
    chart.draw_series([PathElement::new([(1.0, 0.0), (1.0, rows)], BLACK)])?;
    Ok(canvas.present()?)
}
