//! The keypoints of one photo as the nodes of a graph.

use super::{Point, Rect};

/// Keypoints in an order that depends only on where they are, so that nothing downstream can depend
/// on the order in which they came. Each node is the one farthest from all before it, so the first
/// few nodes are spread over the whole object.
#[derive(Clone, Debug)]
pub struct Graph {
    /// For each node, its index among the keypoints given.
    pub order: Vec<usize>,
    /// Each node's place in the crop, from 0 to 1 on both axes.
    pub in_crop: Vec<Point>,
    /// Each node's place in the photo's own proportions, centred and scaled to unit mean square.
    pub shape: Vec<Point>,
    /// The crop, in pixels of the photo.
    pub crop: Rect,
}

impl Graph {
    pub fn new(keypoints: &[Point], crop: Rect) -> Self {
        let order = farthest_first(keypoints);
        let points = || order.iter().map(|&index| keypoints[index]);
        let count = keypoints.len() as f64;
        let centre = [0, 1]
            .map(|axis| (points().map(|point| f64::from(point[axis])).sum::<f64>() / count) as f32);
        let spread = (points().map(|point| squared_distance(point, centre)).sum::<f32>()
            / count as f32)
            .sqrt()
            .max(1e-3);
        Self {
            in_crop: points().map(|point| crop.relative(point)).collect(),
            shape: points()
                .map(|point| [0, 1].map(|axis| (point[axis] - centre[axis]) / spread))
                .collect(),
            order,
            crop,
        }
    }

    pub fn node_count(&self) -> usize {
        self.order.len()
    }

    /// The Delaunay graph in the crop, as a row-major n × n matrix: symmetric, with no self loops.
    /// Points that span no triangle are all joined. Duplicates are joined and share neighbours.
    pub fn adjacency(&self) -> Vec<bool> {
        let n = self.node_count();
        let first_at =
            |point: &Point| self.in_crop.iter().position(|other| other == point).unwrap_or(0);
        let twins: Vec<usize> = self.in_crop.iter().map(first_at).collect();
        let distinct: Vec<usize> = (0..n).filter(|&node| twins[node] == node).collect();
        let points: Vec<Point> = distinct.iter().map(|&node| self.in_crop[node]).collect();
        let triangles = triangles(&points);
        let mut joined = vec![triangles.is_empty(); n * n];
        for triangle in triangles.as_chunks::<3>().0 {
            for a in triangle {
                for b in triangle {
                    joined[distinct[*a] * n + distinct[*b]] = true;
                }
            }
        }
        (0..n * n)
            .map(|cell| cell / n != cell % n && joined[twins[cell / n] * n + twins[cell % n]])
            .collect()
    }
}

/// Three indices a triangle. Points that are collinear but for rounding give none.
fn triangles(points: &[Point]) -> Vec<usize> {
    let [[x0, y0], [x1, y1], ..] = *points else { return Vec::new() };
    let off_line = |&[x, y]: &Point| ((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)).abs();
    let length = squared_distance([x0, y0], [x1, y1]).sqrt();
    if points.iter().all(|point| off_line(point) <= 1e-5 * length) {
        return Vec::new();
    }
    let points: Vec<_> =
        points.iter().map(|&[x, y]| delaunator::Point { x: x.into(), y: y.into() }).collect();
    delaunator::triangulate(&points).triangles
}

fn squared_distance(a: Point, b: Point) -> f32 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)
}

/// Starts from the leftmost point, and breaks ties by position.
fn farthest_first(points: &[Point]) -> Vec<usize> {
    let mut waiting: Vec<(usize, f32)> =
        (0..points.len()).map(|index| (index, f32::INFINITY)).collect();
    waiting
        .sort_by(|a, b| points[a.0].partial_cmp(&points[b.0]).unwrap_or(std::cmp::Ordering::Equal));
    let (mut order, mut next) = (Vec::with_capacity(points.len()), 0);
    while !waiting.is_empty() {
        let (chosen, _) = waiting.remove(next);
        order.push(chosen);
        let mut farthest = -1.0;
        for (position, (index, gap)) in waiting.iter_mut().enumerate() {
            *gap = gap.min(squared_distance(points[*index], points[chosen]));
            if *gap > farthest {
                (farthest, next) = (*gap, position);
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::seq::SliceRandom;

    use super::*;

    fn graph(points: &[Point]) -> Graph {
        Graph::new(points, Rect::of_size(70, 30))
    }

    fn edges(points: &[Point]) -> usize {
        graph(points).adjacency().iter().filter(|joined| **joined).count() / 2
    }

    #[test]
    fn a_grid_gives_one_graph_in_any_order() {
        let mut points: Vec<Point> =
            (0..20).map(|i| [(i % 5) as f32 * 7.0, (i / 5) as f32 * 3.0]).collect();
        let first = graph(&points);
        for seed in 0..20 {
            points.shuffle(&mut rand::rngs::ChaCha8Rng::seed_from_u64(seed));
            let other = graph(&points);
            assert_eq!((&other.in_crop, &other.shape), (&first.in_crop, &first.shape));
            assert_eq!(other.adjacency(), first.adjacency());
        }
    }

    #[test]
    fn degenerate_point_sets_have_the_expected_edges() {
        assert_eq!(edges(&[[5.0, 5.0]]), 0);
        assert_eq!(edges(&[[5.0, 5.0], [9.0, 2.0]]), 1);
        assert_eq!(edges(&[[5.0, 5.0]; 3]), 3);
        assert_eq!(edges(&[1.0, 2.0, 3.0, 4.0, 5.0].map(|t| [3.0 * t, t])), 10);
        let quadrilateral = [[0.0, 0.0], [30.0, 1.0], [31.0, 20.0], [2.0, 25.0]];
        assert_eq!(edges(&quadrilateral), 5);
        assert_eq!(edges(&[[0.0, 0.0], [30.0, 1.0], [31.0, 20.0], [0.0, 0.0]]), 6);
    }
}
