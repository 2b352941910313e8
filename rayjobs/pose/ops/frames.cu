// From a decoder's planes to the working image, with the arithmetic of FFmpeg and OpenCV.
// As in kernels.cu, there is no shared memory, barrier or header.

__device__ inline int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline unsigned char clipped(int level) { return level < 0 ? 0 : (level > 255 ? 255 : level); }

// FFmpeg's vector code rounds each term down by itself.
__device__ inline int term(int level, int factor) { return (level * factor) >> 13; }

// One thread for each pixel of the upright image. `chroma_step` is 2 where U and V alternate in one plane.
extern "C" __global__ void yuv_to_rgb(
    const unsigned char* y_plane, const unsigned char* u_plane, const unsigned char* v_plane,
    int y_stride, int u_stride, int v_stride, int chroma_step,
    int is_transposed, int flips_x, int flips_y,
    int black, int luma, int red_v, int green_u, int green_v, int blue_u,
    unsigned char* out, int width, int height) {
  const int pixel = thread_number();
  if (pixel >= width * height) return;
  const int across = flips_x ? width - 1 - pixel % width : pixel % width;
  const int down = flips_y ? height - 1 - pixel / width : pixel / width;
  const int column = is_transposed ? down : across, row = is_transposed ? across : down;
  const int grey = term(y_plane[row * y_stride + column] - black, luma);
  const int u = u_plane[row / 2 * u_stride + column / 2 * chroma_step] - 128;
  const int v = v_plane[row / 2 * v_stride + column / 2 * chroma_step] - 128;
  out[pixel * 3] = clipped(grey + term(v, red_v));
  out[pixel * 3 + 1] = clipped(grey + term(u, green_u) + term(v, green_v));
  out[pixel * 3 + 2] = clipped(grey + term(u, blue_u));
}

// One channel of one pixel of the result, summed along each row first, as OpenCV does.
// `columns` and `rows` list, for each column and row of the result, those of `image` that it takes.
template <class Number>
__device__ inline Number weighted_sum(
    const unsigned char* image, int width,
    const int* columns, const Number* column_weights, int column_taps,
    const int* rows, const Number* row_weights, int row_taps, int value, int out_width) {
  const int channel = value % 3, x = value / 3 % out_width, y = value / 3 / out_width;
  Number total = 0;
  for (int row = y * row_taps; row < (y + 1) * row_taps; ++row) {
    Number line = 0;
    for (int column = x * column_taps; column < (x + 1) * column_taps; ++column) {
      line += image[(rows[row] * width + columns[column]) * 3 + channel] * column_weights[column];
    }
    total += line * row_weights[row];
  }
  return total;
}

// The area filter. One thread for each channel of each pixel of `out`.
extern "C" __global__ void shrink(
    const unsigned char* image, int width,
    const int* columns, const float* column_weights, int column_taps,
    const int* rows, const float* row_weights, int row_taps, float scale, float bias,
    unsigned char* out, int out_width, int out_height) {
  const int value = thread_number();
  if (value >= out_width * out_height * 3) return;
  const float total = weighted_sum(
      image, width, columns, column_weights, column_taps, rows, row_weights, row_taps, value, out_width);
  out[value] = clipped((int)rintf(total * scale + bias));
}

// The Lanczos filter, with weights in 1/2048. One thread for each channel of each pixel of `out`.
extern "C" __global__ void enlarge(
    const unsigned char* image, int width,
    const int* columns, const int* column_weights, int column_taps,
    const int* rows, const int* row_weights, int row_taps,
    unsigned char* out, int out_width, int out_height) {
  const int value = thread_number();
  if (value >= out_width * out_height * 3) return;
  const int total = weighted_sum(
      image, width, columns, column_weights, column_taps, rows, row_weights, row_taps, value, out_width);
  out[value] = clipped((total + (1 << 21)) >> 22);
}
