// The per-pixel operations on the GPU; operations.py says what each one means.
//
// No kernel uses shared memory or barriers, so the tests can run this very text on a CPU, one thread
// after another. NVRTC has no standard headers, so none is included.

__device__ inline int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A launch works on a batch, whose images lie anywhere and have any sizes. It is given these by value.
#define ROWS_PER_LAUNCH 32
struct Image { const unsigned char* pixels; int width, height; };
struct Place { int left, top, width, height; };
struct Matrix { double x_per_column, x_per_row, x_start, y_per_column, y_per_row, y_start; };
struct Images { Image rows[ROWS_PER_LAUNCH]; };
struct Places { Place rows[ROWS_PER_LAUNCH]; };
struct Matrices { Matrix rows[ROWS_PER_LAUNCH]; };

__device__ inline int grey_level(const Image& image, int x, int y, int channel, bool repeat_edge) {
  const int width = image.width, height = image.height;
  if (x < 0 || x >= width || y < 0 || y >= height) {
    if (!repeat_edge) return 0;
    x = x < 0 ? 0 : (x >= width ? width - 1 : x);
    y = y < 0 ? 0 : (y >= height ? height - 1 : y);
  }
  return image.pixels[(y * width + x) * 3 + channel];
}

// For each plane of a network's input.
struct Levels { float scale[3], offset[3]; int is_bgr; };

__device__ inline void store(const Levels& levels, int channel, float level, float* out, int plane_length) {
  const int plane = levels.is_bgr ? 2 - channel : channel;
  out[plane * plane_length] = level * levels.scale[plane] + levels.offset[plane];
}

// One pixel of a crop, from its place in the image. Rounded to a whole grey level, as OpenCV's result is.
__device__ inline void sample(
    const Image& image, double x, double y, bool repeat_edge, const Levels& levels, float* out, int plane_length) {
  // Everything further out looks the same, and this keeps the conversion to int defined.
  x = fmin(fmax(x, -1.0), (double)image.width);
  y = fmin(fmax(y, -1.0), (double)image.height);
  const int left = (int)floor(x), top = (int)floor(y);
  const float across = (float)(x - left), down = (float)(y - top);
  for (int channel = 0; channel < 3; ++channel) {
    float rows[2];
    for (int row = 0; row < 2; ++row) {
      const float first = grey_level(image, left, top + row, channel, repeat_edge);
      const float second = grey_level(image, left + 1, top + row, channel, repeat_edge);
      rows[row] = fmaf(across, second - first, first);
    }
    store(levels, channel, rintf(fmaf(down, rows[1] - rows[0], rows[0])), out, plane_length);
  }
}

// The first of the two pixels that OpenCV's bilinear resize takes along an axis, and their weights in 1/2048.
struct Pair { int first, weights[2]; };

__device__ inline Pair resized_from(int index, int source, int target) {
  const float place = (float)((index + 0.5) * (1 / ((double)target / source)) - 0.5);
  const float share = place - floorf(place);
  return {(int)floorf(place), {(int)rintf((1 - share) * 2048), (int)rintf(share * 2048)}};
}

// The integer steps are OpenCV's, so that the detector sees the same.
__device__ inline int resized_level(const Image& image, const Pair& x, const Pair& y, int channel) {
  int quarters = 0;
  for (int down = 0; down < 2; ++down) {
    int line = 0;
    for (int across = 0; across < 2; ++across) {
      line += grey_level(image, x.first + across, y.first + down, channel, true) * x.weights[across];
    }
    quarters += ((line >> 4) * y.weights[down]) >> 16;
  }
  return (quarters + 2) >> 2;
}

// One thread for each pixel of each row of `out`.
extern "C" __global__ void letterbox(
    Images images, Places places, int fill, Levels levels, float* out, int count, int out_width, int out_height) {
  const int pixels = out_width * out_height, index = thread_number() / pixels, pixel = thread_number() % pixels;
  if (index >= count) return;
  const Image image = images.rows[index];
  const Place place = places.rows[index];
  const int column = pixel % out_width - place.left, row = pixel / out_width - place.top;
  const bool inside = column >= 0 && column < place.width && row >= 0 && row < place.height;
  const Pair x = resized_from(column, image.width, place.width), y = resized_from(row, image.height, place.height);
  for (int channel = 0; channel < 3; ++channel) {
    const int level = inside ? resized_level(image, x, y, channel) : fill;
    store(levels, channel, level, out + index * 3 * pixels + pixel, pixels);
  }
}

// One thread for each channel of each cell of each image.
extern "C" __global__ void thumbnail(Images images, float* out, int count, int cells, int samples) {
  const int value = thread_number(), plane = value / cells / cells;
  if (plane >= 3 * count) return;
  const Image image = images.rows[plane / 3];
  const int column = value % cells, row = value / cells % cells, channel = plane % 3;
  int total = 0;
  for (int down = row * samples; down < (row + 1) * samples; ++down) {
    const Pair y = resized_from(down, image.height, cells * samples);
    for (int across = column * samples; across < (column + 1) * samples; ++across) {
      total += resized_level(image, resized_from(across, image.width, cells * samples), y, channel);
    }
  }
  out[value] = (float)total / (samples * samples);
}

// One thread for each place in each image.
extern "C" __global__ void pick_colours(Images images, const int* places, unsigned char* out, int count, int samples) {
  const int place = thread_number();
  if (place >= count * samples) return;
  const Image image = images.rows[place / samples];
  const unsigned char* pixel = image.pixels + (places[2 * place + 1] * image.width + places[2 * place]) * 3;
  for (int channel = 0; channel < 3; ++channel) out[3 * place + channel] = pixel[channel];
}

// One thread for each pixel of each row of `out`.
extern "C" __global__ void crop(
    Images images, Matrices matrices, int repeat_edge, Levels levels,
    float* out, int count, int out_width, int out_height) {
  const int pixels = out_width * out_height, index = thread_number() / pixels, pixel = thread_number() % pixels;
  if (index >= count) return;
  const Image image = images.rows[index];
  const Matrix matrix = matrices.rows[index];
  const int column = pixel % out_width, row = pixel / out_width;
  const double x = matrix.x_per_column * column + (matrix.x_per_row * row + matrix.x_start);
  const double y = matrix.y_per_column * column + (matrix.y_per_row * row + matrix.y_start);
  sample(image, x, y, repeat_edge != 0, levels, out + index * 3 * pixels + pixel, pixels);
}

struct Box { float x0, y0, x1, y1, score; };
struct Candidate { Box box; float cell; };

// For one image. `fault` is a value of the network's that is not finite, or 0.
struct Tally { int candidates; float fault; };

// One thread for each of YOLOX's cells in each image. Those that score well append themselves, in any order.
extern "C" __global__ void decode_boxes(
    const float* cells, int image_count, int cell_count, int cell_length, int width, int height,
    float ratio, float min_score, Candidate* candidates, Tally* tallies) {
  const int image = thread_number() / cell_count, cell = thread_number() % cell_count;
  if (image >= image_count) return;
  const float* values = cells + (long long)thread_number() * cell_length;
  const float score = values[4] * values[5];
  const float used = score > min_score ? values[0] + values[1] + values[2] + values[3] + score : score;
  if (!isfinite(used)) tallies[image].fault = used;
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
  candidates[image * cell_count + atomicAdd(&tallies[image].candidates, 1)] = candidate;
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

// One thread for each image: a person has about ten candidates, and each choice depends on the one before.
extern "C" __global__ void suppress_overlaps(
    Candidate* candidates, const Tally* tallies, int image_count, int cell_count, float max_overlap,
    Box* kept, int max_kept) {
  const int image = thread_number();
  if (image >= image_count) return;
  candidates += image * cell_count;
  kept += image * max_kept;
  if (!isfinite(tallies[image].fault)) {
    kept[0].score = 0 * tallies[image].fault;  // NaN
    return;
  }
  int remaining = tallies[image].candidates;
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

// A NaN counts as the maximum, so that it reaches the host.
__device__ inline int first_maximum(const float* values, int count) {
  int best = 0;
  float highest = values[0];
  for (int i = 1; i < count; ++i) {
    if (values[i] > highest || isnan(values[i])) {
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
  const float both = along_x[x] + along_y[y];
  peaks[point * 3 + 2] = isfinite(both) ? fminf(along_x[x], along_y[y]) : 0 * both;
}
