// The part of NVIDIA's driver API that the library uses, declared here so that building needs no toolkit.
// The driver keeps these names and numbers for good. tests/gpu/header_test.py compares them with cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace vb::memory::cuda {

using Result = int;
using Device = int;
using Address = unsigned long long;
using Id = unsigned long long;
using ContextHandle = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
struct IpcHandle {
  char bytes[64];
};

enum Constant : int {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_INVALID_VALUE = 1,
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_NOT_INITIALIZED = 3,
  CUDA_ERROR_DEINITIALIZED = 4,
  CUDA_ERROR_INVALID_CONTEXT = 201,
  CUDA_ERROR_ALREADY_MAPPED = 208,
  CUDA_ERROR_NOT_READY = 600,
  CUDA_ERROR_ILLEGAL_ADDRESS = 700,
  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
  CU_CTX_SYNC_MEMOPS = 0x80,
  CU_POINTER_ATTRIBUTE_CONTEXT = 1,
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
  CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
  CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
  CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
  CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
  CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
  CU_MEMORYTYPE_HOST = 1,
  CU_MEMORYTYPE_DEVICE = 2,
  CU_MEMORYTYPE_UNIFIED = 4,
  CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS = 117,
  CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING = 118,
  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST = 1,
  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX = 0,
  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES = 200,
  CU_STREAM_NON_BLOCKING = 1,
  CU_STREAM_CAPTURE_MODE_RELAXED = 2,
  CU_EVENT_DISABLE_TIMING = 2,
  CU_MEMHOSTALLOC_PORTABLE = 1,
  CU_MEMHOSTALLOC_DEVICEMAP = 2,
  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
  CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1,
};

// CUDA_MEMCPY2D.
struct Copy2D {
  struct Side {
    std::size_t x = 0, y = 0;
    int type = CU_MEMORYTYPE_UNIFIED;
    const void* host = nullptr;
    Address address = 0;
    void* array = nullptr;
    std::size_t pitch = 0;
  };
  Side from, to;
  std::size_t width = 0, height = 0;
};

// clang-format off
#define VB_CUDA_FUNCTIONS(F) \
  F(cuGetErrorName, Result, const char**) \
  F(cuPointerGetAttributes, unsigned, const int*, void**, Address) \
  F(cuPointerSetAttribute, const void*, int, Address) \
  F(cuDeviceGet, Device*, int) \
  F(cuDeviceGetAttribute, int*, int, Device) \
  F(cuDeviceGetPCIBusId, char*, int, Device) \
  F(cuDevicePrimaryCtxRetain, ContextHandle*, Device) \
  F(cuCtxGetCurrent, ContextHandle*) \
  F(cuCtxGetDevice, Device*) \
  F(cuCtxGetFlags, unsigned*) \
  F(cuCtxSetFlags, unsigned) \
  F(cuCtxGetId, ContextHandle, Id*) \
  F(cuCtxGetStreamPriorityRange, int*, int*) \
  F(cuCtxPushCurrent_v2, ContextHandle) \
  F(cuCtxPopCurrent_v2, ContextHandle*) \
  F(cuThreadExchangeStreamCaptureMode, int*) \
  F(cuStreamCreateWithPriority, Stream*, unsigned, int) \
  F(cuStreamSynchronize, Stream) \
  F(cuEventCreate, Event*, unsigned) \
  F(cuEventRecord, Event, Stream) \
  F(cuEventQuery, Event) \
  F(cuEventSynchronize, Event) \
  F(cuMemAlloc_v2, Address*, std::size_t) \
  F(cuMemHostAlloc, void**, std::size_t, unsigned) \
  F(cuMemcpyAsync, Address, Address, std::size_t, Stream) \
  F(cuMemcpy2DAsync_v2, const Copy2D*, Stream) \
  F(cuModuleLoadData, Module*, const void*) \
  F(cuModuleGetFunction, Function*, Module, const char*) \
  F(cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**, void**) \
  F(cuIpcGetMemHandle, IpcHandle*, Address) \
  F(cuIpcOpenMemHandle_v2, Address*, IpcHandle, unsigned) \
  F(cuIpcCloseMemHandle, Address) \
  F(cuMemGetHandleForAddressRange, void*, Address, std::size_t, int, unsigned long long) \
  F(cuFlushGPUDirectRDMAWrites, int, int)
// These are null in a driver that is older than CUDA 12.5.
#define VB_CUDA_NEWER_FUNCTIONS(F) \
  F(cuCtxRecordEvent, ContextHandle, Event)
// clang-format on

struct Api {
#define VB_CUDA_MEMBER(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  VB_CUDA_FUNCTIONS(VB_CUDA_MEMBER)
  VB_CUDA_NEWER_FUNCTIONS(VB_CUDA_MEMBER)
#undef VB_CUDA_MEMBER
};

}  // namespace vb::memory::cuda
