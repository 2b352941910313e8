// The per-pixel operations on the GPU; operations.py says what each one means.
//
// No kernel uses shared memory or barriers, so the tests can run this very text on a CPU, one thread
// after another. NVRTC has no standard headers, so none is included.

__device__ inline int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline float grey_level(
    const unsigned char* image, int width, int height, int x, int y, int channel, bool repeat_edge) {
  if (x < 0 || x >= width || y < 0 || y >= height) {
    if (!repeat_edge) return 0.0f;
    x = x < 0 ? 0 : (x >= width ? width - 1 : x);
    y = y < 0 ? 0 : (y >= height ? height - 1 : y);
  }
  return image[(y * width + x) * 3 + channel];
}

// Rounded to a whole grey level, since OpenCV's result passes through uint8.
__device__ inline float bilinear(
    const unsigned char* image, int width, int height, float x, float y, int channel, bool repeat_edge) {
  // Everything further out looks the same, and this keeps the conversion to int defined.
  x = fminf(fmaxf(x, -1.0f), (float)width);
  y = fminf(fmaxf(y, -1.0f), (float)height);
  const int left = (int)floorf(x), top = (int)floorf(y);
  float rows[2];
  for (int row = 0; row < 2; ++row) {
    const float first = grey_level(image, width, height, left, top + row, channel, repeat_edge);
    const float second = grey_level(image, width, height, left + 1, top + row, channel, repeat_edge);
    rows[row] = first + (second - first) * (x - left);
  }
  return rintf(rows[0] + (rows[1] - rows[0]) * (y - top));
}

// One thread for each pixel of `out`.
extern "C" __global__ void letterbox(
    const unsigned char* image, int width, int height,
    int left, int top, int placed_width, int placed_height, float fill,
    float red_scale, float green_scale, float blue_scale,
    float red_offset, float green_offset, float blue_offset,
    float* out, int out_width, int out_height) {
  const int pixel = thread_number(), pixels = out_width * out_height;
  if (pixel >= pixels) return;
  const int column = pixel % out_width - left, row = pixel / out_width - top;
  const bool inside = column >= 0 && column < placed_width && row >= 0 && row < placed_height;
  const float x = (column + 0.5f) * width / placed_width - 0.5f;
  const float y = (row + 0.5f) * height / placed_height - 0.5f;
  const float scale[] = {red_scale, green_scale, blue_scale};
  const float offset[] = {red_offset, green_offset, blue_offset};
  for (int channel = 0; channel < 3; ++channel) {
    const float level = inside ? bilinear(image, width, height, x, y, channel, true) : fill;
    out[channel * pixels + pixel] = level * scale[channel] + offset[channel];
  }
}

// One thread for each pixel of `out`.
extern "C" __global__ void crop(
    const unsigned char* image, int width, int height,
    float x_per_column, float x_per_row, float x_start,
    float y_per_column, float y_per_row, float y_start, int repeat_edge,
    float red_scale, float green_scale, float blue_scale,
    float red_offset, float green_offset, float blue_offset,
    float* out, int out_width, int out_height) {
  const int pixel = thread_number(), pixels = out_width * out_height;
  if (pixel >= pixels) return;
  const int column = pixel % out_width, row = pixel / out_width;
  const float x = x_per_column * column + (x_per_row * row + x_start);
  const float y = y_per_column * column + (y_per_row * row + y_start);
  const float scale[] = {red_scale, green_scale, blue_scale};
  const float offset[] = {red_offset, green_offset, blue_offset};
  for (int channel = 0; channel < 3; ++channel) {
    const float level = bilinear(image, width, height, x, y, channel, repeat_edge != 0);
    out[channel * pixels + pixel] = level * scale[channel] + offset[channel];
  }
}

struct Box { float x0, y0, x1, y1, score; };
struct Candidate { Box box; float cell; };

// One thread for each of YOLOX's cells. Those that score well append themselves, in no fixed order.
extern "C" __global__ void decode_boxes(
    const float* cells, int cell_count, int cell_length, int width, int height, float ratio,
    float min_score, Candidate* candidates, int* candidate_count) {
  const int cell = thread_number();
  if (cell >= cell_count) return;
  const float* values = cells + cell * cell_length;
  const float score = values[4] * values[5];
  if (!(score > min_score)) return;
  int stride = 8, place = cell;
  while (place >= (width / stride) * (height / stride)) {
    place -= (width / stride) * (height / stride);
    stride *= 2;
  }
  const float x = (values[0] + place % (width / stride)) * stride;
  const float y = (values[1] + place / (width / stride)) * stride;
  const float half_width = expf(values[2]) * stride / 2, half_height = expf(values[3]) * stride / 2;
  const Box box = {(x - half_width) / ratio, (y - half_height) / ratio,
                   (x + half_width) / ratio, (y + half_height) / ratio, score};
  if (!isfinite(box.x0 + box.y0 + box.x1 + box.y1 + score)) return;
  const Candidate candidate = {box, (float)cell};
  candidates[atomicAdd(candidate_count, 1)] = candidate;
}

__device__ inline float area(const Box& box) { return (box.x1 - box.x0 + 1) * (box.y1 - box.y0 + 1); }

__device__ inline float overlap(const Box& a, const Box& b) {
  const float shared = fmaxf(fminf(a.x1, b.x1) - fmaxf(a.x0, b.x0) + 1, 0.0f) *
                       fmaxf(fminf(a.y1, b.y1) - fmaxf(a.y0, b.y0) + 1, 0.0f);
  return shared / (area(a) + area(b) - shared);
}

// Ties go to the earlier cell, so the order in which the candidates arrived does not show.
__device__ inline bool is_better(const Candidate& a, const Candidate& b) {
  return a.box.score > b.box.score || (a.box.score == b.box.score && a.cell < b.cell);
}

// One thread: a person has about ten candidates, and each choice depends on the one before.
extern "C" __global__ void suppress_overlaps(
    Candidate* candidates, const int* candidate_count, float max_overlap, Box* kept, int max_kept) {
  if (thread_number() != 0) return;
  int remaining = *candidate_count;
  for (int person = 0; person < max_kept && remaining > 0; ++person) {
    int best = 0;
    for (int i = 1; i < remaining; ++i) {
      if (is_better(candidates[i], candidates[best])) best = i;
    }
    const Box chosen = candidates[best].box;
    kept[person] = chosen;
    int survivors = 0;
    for (int i = 0; i < remaining; ++i) {
      if (i != best && overlap(chosen, candidates[i].box) <= max_overlap) candidates[survivors++] = candidates[i];
    }
    remaining = survivors;
  }
}

__device__ inline int first_maximum(const float* values, int count) {
  int best = 0;
  float highest = values[0];
  for (int i = 1; i < count; ++i) {
    if (values[i] > highest) {
      highest = values[i];
      best = i;
    }
  }
  return best;
}

// One thread for each point of each person.
extern "C" __global__ void find_peaks(
    const float* simcc_x, int x_bins, const float* simcc_y, int y_bins, float* peaks, int point_count) {
  const int point = thread_number();
  if (point >= point_count) return;
  const float* along_x = simcc_x + point * x_bins;
  const float* along_y = simcc_y + point * y_bins;
  const int x = first_maximum(along_x, x_bins), y = first_maximum(along_y, y_bins);
  peaks[point * 3] = x;
  peaks[point * 3 + 1] = y;
  peaks[point * 3 + 2] = fminf(along_x[x], along_y[y]);
}
